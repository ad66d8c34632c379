//! Cloud Map's calls through the AWS SDK, which is set up on the first call.
//!
//! Invariant: EC2's instance metadata is asked for nothing unless the settings allow it.

use std::time::Duration;

use aws_config::environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider};
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::imds::region::ImdsRegionProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region, ecs::EcsCredentialsProvider};
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_servicediscovery::config::{Credentials, SharedHttpClient};
use aws_sdk_servicediscovery::error::{BuildError, ProvideErrorMetadata, SdkError};
use aws_sdk_servicediscovery::types::{
    CustomHealthStatus, DnsConfig, DnsRecord, FilterCondition, HealthCheckCustomConfig, HealthStatus, NamespaceType,
    OperationStatus, RecordType, RoutingPolicy, Service, ServiceFilter, ServiceFilterName,
};
use aws_sdk_servicediscovery::{Client, Error};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector};
use tarpan_discovery::registry::CloudMapSettings;
use tarpan_model::Labels;
use tarpan_text::error_chain;
use tokio::sync::OnceCell;

use super::api::{ApiError, ApiFuture, CloudMapApi, NamespaceInfo, OperationState, Page, Records, ServiceInfo};

const CALL_LIMIT: Duration = Duration::from_secs(15);
/// The TTL of a new service's DNS records, in seconds. Instances come and go with every deployment.
const DNS_TTL: i64 = 10;

pub(super) struct Sdk {
    settings: CloudMapSettings,
    /// Fixed credentials, used instead of the provider chain.
    credentials: Option<Credentials>,
    client: OnceCell<Client>,
}

impl Sdk {
    pub(super) fn new(settings: CloudMapSettings, credentials: Option<Credentials>) -> Self {
        Self { settings, credentials, client: OnceCell::new() }
    }

    async fn client(&self) -> Result<&Client, ApiError> {
        self.client.get_or_try_init(|| Box::pin(self.connect())).await
    }

    async fn connect(&self) -> Result<Client, ApiError> {
        let settings = &self.settings;
        let http = http_client(ProxyConfig::from_env());
        let version = BehaviorVersion::latest();
        let base = ProviderConfig::without_region().with_http_client(http.clone()).with_behavior_version(Some(version));
        let mut regions = RegionProviderChain::first_try(settings.region.clone().map(Region::new))
            .or_else(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::builder().configure(&base).build());
        if settings.instance_metadata {
            regions = regions.or_else(ImdsRegionProvider::builder().configure(&without_proxy(&base)).build());
        }
        let no_region = || ApiError::Refused("no region is known; set `region` in the registry's block".into());
        let region = regions.region().await.ok_or_else(no_region)?;
        let loader = aws_config::defaults(version)
            .http_client(http)
            .region(region.clone())
            // Retries are ours, so that they count against the rate limit.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_LIMIT).build());
        let mut loader = match &self.credentials {
            Some(fixed) => loader.credentials_provider(fixed.clone()),
            None => loader.credentials_provider(chain(&base.with_region(Some(region)), settings.instance_metadata)),
        };
        if let Some(endpoint) = &settings.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        Ok(Client::new(&loader.load().await))
    }
}

/// As the SDK builds its own, whose cryptography needs cmake.
fn http_client(proxy: ProxyConfig) -> SharedHttpClient {
    Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::Ring));
        connector.set_connector_settings(settings.cloned()).set_proxy_config(Some(proxy.clone()));
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.build()
    })
}

/// For the services on the machine's own link. A proxy would reach its own, and see the credentials.
fn without_proxy(config: &ProviderConfig) -> ProviderConfig {
    config.clone().with_http_client(http_client(ProxyConfig::disabled()))
}

/// The SDK's default provider chain, except that its last provider, EC2's instance metadata, is optional. A profile can
/// name that provider too.
fn chain(config: &ProviderConfig, instance_metadata: bool) -> CredentialsProviderChain {
    let off = || {
        provide_credentials_fn(|| async {
            Err(CredentialsError::not_loaded("set `instance_metadata = true` to allow it"))
        })
    };
    let mut profile = ProfileFileCredentialsProvider::builder().configure(config);
    if !instance_metadata {
        profile = profile.with_custom_provider("Ec2InstanceMetadata", off());
    }
    let local = without_proxy(config);
    let chain = CredentialsProviderChain::first_try("Environment", EnvironmentVariableCredentialsProvider::new())
        .or_else("Profile", profile.build())
        .or_else("WebIdentityToken", WebIdentityTokenCredentialsProvider::builder().configure(config).build())
        .or_else("EcsContainer", EcsCredentialsProvider::builder().configure(&local).build());
    match instance_metadata {
        true => chain.or_else("Ec2InstanceMetadata", ImdsCredentialsProvider::builder().configure(&local).build()),
        false => chain.or_else("Ec2InstanceMetadata", off()),
    }
}

impl<E> From<SdkError<E>> for ApiError
where
    E: std::error::Error + 'static,
    Error: From<SdkError<E>>,
{
    fn from(error: SdkError<E>) -> Self {
        let Some(status) = error.raw_response().map(|response| response.status().as_u16()).filter(|it| *it >= 300)
        else {
            // The SDK calls a lack of credentials a failure to dispatch, but then nothing has left this machine.
            let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| (*it).source());
            let Some(cause) = causes.find(|cause| cause.is::<CredentialsError>()) else {
                return Self::OutcomeUnknown(error_chain(&error));
            };
            // It has a line for each source that was tried.
            let why = error_chain(cause);
            return Self::Refused(format!("no AWS credentials: {}", why.lines().last().unwrap_or_default().trim()));
        };
        match Error::from(error) {
            Error::DuplicateRequest(it) => Self::Duplicate(it.duplicate_operation_id),
            Error::ServiceAlreadyExists(it) => Self::ServiceExists(it.service_id),
            Error::InstanceNotFound(_) => Self::InstanceNotFound,
            Error::ServiceNotFound(_) => Self::ServiceNotFound,
            Error::OperationNotFound(_) => Self::OperationNotFound,
            other => {
                let code = other.code().map_or_else(|| format!("HTTP {status}"), str::to_owned);
                let text = other.message().map_or_else(|| code.clone(), |message| format!("{code}: {message}"));
                match (status, code.as_str()) {
                    (429, _) | (_, "RequestLimitExceeded" | "ThrottlingException" | "Throttling") => {
                        Self::Throttled(text)
                    }
                    (400..500, _) => Self::Refused(text),
                    _ => Self::OutcomeUnknown(text),
                }
            }
        }
    }
}

impl From<BuildError> for ApiError {
    fn from(error: BuildError) -> Self {
        Self::Refused(error.to_string())
    }
}

fn present<T>(value: Option<T>) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::OutcomeUnknown("the answer lacks what was asked for".into()))
}

fn records(dns: Option<&DnsConfig>) -> Records {
    let has = |kind| dns.is_some_and(|dns| dns.dns_records.iter().any(|record| record.r#type == kind));
    Records {
        a: has(RecordType::A),
        aaaa: has(RecordType::Aaaa),
        srv: has(RecordType::Srv),
        cname: has(RecordType::Cname),
    }
}

fn service_info(service: Option<Service>) -> Result<ServiceInfo, ApiError> {
    let Service { id, name, health_check_custom_config, dns_config, .. } = present(service)?;
    Ok(ServiceInfo {
        id: present(id)?,
        name: present(name)?,
        custom_health: health_check_custom_config.is_some(),
        records: records(dns_config.as_ref()),
    })
}

impl CloudMapApi for Sdk {
    fn namespaces(&self, page: Option<String>) -> ApiFuture<'_, Page<NamespaceInfo>> {
        Box::pin(async move {
            let answer = self.client().await?.list_namespaces().set_next_token(page).send().await?;
            let items = answer.namespaces.into_iter().flatten().filter_map(|it| {
                Some(NamespaceInfo { id: it.id?, name: it.name?, has_dns: it.r#type != Some(NamespaceType::Http) })
            });
            Ok(Page { items: items.collect(), next: answer.next_token })
        })
    }

    fn services<'a>(&'a self, namespace: &'a str, page: Option<String>) -> ApiFuture<'a, Page<ServiceInfo>> {
        Box::pin(async move {
            let filter = ServiceFilter::builder().name(ServiceFilterName::NamespaceId).condition(FilterCondition::Eq);
            let request = self.client().await?.list_services().filters(filter.values(namespace).build()?);
            let answer = request.set_next_token(page).send().await?;
            let items = answer.services.into_iter().flatten().filter_map(|it| {
                Some(ServiceInfo {
                    id: it.id?,
                    name: it.name?,
                    custom_health: it.health_check_custom_config.is_some(),
                    records: records(it.dns_config.as_ref()),
                })
            });
            Ok(Page { items: items.collect(), next: answer.next_token })
        })
    }

    fn service<'a>(&'a self, id: &'a str) -> ApiFuture<'a, ServiceInfo> {
        Box::pin(async move { service_info(self.client().await?.get_service().id(id).send().await?.service) })
    }

    fn create_service<'a>(
        &'a self,
        namespace: &'a NamespaceInfo,
        name: &'a str,
        records: Records,
    ) -> ApiFuture<'a, ServiceInfo> {
        Box::pin(async move {
            let record = |kind| DnsRecord::builder().r#type(kind).ttl(DNS_TTL).build();
            let kinds = [(records.a, RecordType::A), (records.aaaa, RecordType::Aaaa), (records.srv, RecordType::Srv)];
            let wanted = kinds.into_iter().filter(|(is_wanted, _)| *is_wanted).map(|(_, kind)| record(kind));
            let dns = DnsConfig::builder()
                .routing_policy(RoutingPolicy::Multivalue)
                .set_dns_records(Some(wanted.collect::<Result<_, _>>()?))
                .build()?;
            #[expect(deprecated, reason = "Cloud Map takes an empty configuration for none")]
            let health = HealthCheckCustomConfig::builder().failure_threshold(1).build();
            let request = self.client().await?.create_service().name(name).namespace_id(&namespace.id);
            let request = request.set_dns_config(namespace.has_dns.then_some(dns)).health_check_custom_config(health);
            service_info(request.description("Created by Tarpan").send().await?.service)
        })
    }

    fn instances<'a>(&'a self, service: &'a str, page: Option<String>) -> ApiFuture<'a, Page<(String, Labels)>> {
        Box::pin(async move {
            let answer = self.client().await?.list_instances().service_id(service).set_next_token(page).send().await?;
            let items = answer.instances.into_iter().flatten();
            let items = items.filter_map(|it| Some((it.id?, it.attributes.into_iter().flatten().collect())));
            Ok(Page { items: items.collect(), next: answer.next_token })
        })
    }

    fn health<'a>(&'a self, service: &'a str, page: Option<String>) -> ApiFuture<'a, Page<(String, bool)>> {
        Box::pin(async move {
            let request = self.client().await?.get_instances_health_status().service_id(service);
            let answer = request.set_next_token(page).send().await?;
            let items = answer.status.into_iter().flatten().filter_map(|(id, status)| match status {
                HealthStatus::Healthy => Some((id, true)),
                HealthStatus::Unhealthy => Some((id, false)),
                _ => None,
            });
            Ok(Page { items: items.collect(), next: answer.next_token })
        })
    }

    fn register<'a>(&'a self, service: &'a str, id: &'a str, attributes: &'a Labels) -> ApiFuture<'a, String> {
        Box::pin(async move {
            let request = self.client().await?.register_instance().service_id(service).instance_id(id);
            present(request.set_attributes(Some(attributes.clone().into_iter().collect())).send().await?.operation_id)
        })
    }

    fn deregister<'a>(&'a self, service: &'a str, id: &'a str) -> ApiFuture<'a, String> {
        Box::pin(async move {
            present(
                self.client()
                    .await?
                    .deregister_instance()
                    .service_id(service)
                    .instance_id(id)
                    .send()
                    .await?
                    .operation_id,
            )
        })
    }

    fn set_health<'a>(&'a self, service: &'a str, id: &'a str, healthy: bool) -> ApiFuture<'a, ()> {
        Box::pin(async move {
            let status = if healthy { CustomHealthStatus::Healthy } else { CustomHealthStatus::Unhealthy };
            let request = self.client().await?.update_instance_custom_health_status();
            request.service_id(service).instance_id(id).status(status).send().await?;
            Ok(())
        })
    }

    fn operation<'a>(&'a self, id: &'a str) -> ApiFuture<'a, OperationState> {
        Box::pin(async move {
            let operation = present(self.client().await?.get_operation().operation_id(id).send().await?.operation)?;
            Ok(match operation.status {
                Some(OperationStatus::Success) => OperationState::Succeeded,
                Some(OperationStatus::Fail) => OperationState::Failed(
                    [operation.error_code, operation.error_message]
                        .into_iter()
                        .flatten()
                        .collect::<Vec<_>>()
                        .join(": "),
                ),
                _ => OperationState::Pending,
            })
        })
    }
}
