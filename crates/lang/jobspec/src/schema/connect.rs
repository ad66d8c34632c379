//! The `connect` block: sidecars and gateways of Consul's service mesh.

use super::Kind::*;
use super::task::{IDENTITY, LOGS, RESOURCES, VOLUME_MOUNT};
use super::{Block, block, label, opt, zero};

pub static CONNECT: Block = block(&[
    zero("Native", "native", Bool),
    opt("Gateway", "gateway", One(&GATEWAY)),
    opt("SidecarService", "sidecar_service", One(&SIDECAR_SERVICE)),
    opt("SidecarTask", "sidecar_task", One(&SIDECAR_TASK)),
]);

static SIDECAR_SERVICE: Block = block(&[
    opt("Tags", "tags", Texts),
    zero("Port", "port", Text),
    opt("Proxy", "proxy", One(&PROXY)),
    zero("DisableDefaultTCPCheck", "disable_default_tcp_check", Bool),
    opt("Meta", "meta", TextMap),
]);

static SIDECAR_TASK: Block = block(&[
    zero("Name", "name", Text),
    zero("Driver", "driver", Text),
    zero("User", "user", Text),
    opt("Config", "config", Free),
    opt("Env", "env", TextMap),
    opt("Resources", "resources", One(&RESOURCES)),
    opt("Meta", "meta", TextMap),
    opt("KillTimeout", "kill_timeout", Duration),
    opt("LogConfig", "logs", One(&LOGS)),
    opt("ShutdownDelay", "shutdown_delay", Duration),
    zero("KillSignal", "kill_signal", Text),
    opt("VolumeMounts", "volume_mount", Many(&VOLUME_MOUNT)),
    opt("Identities", "identity", Many(&IDENTITY)),
]);

static PROXY: Block = block(&[
    zero("LocalServiceAddress", "local_service_address", Text),
    zero("LocalServicePort", "local_service_port", Int),
    opt("Expose", "expose", One(&EXPOSE)),
    opt("ExposeConfig", "", One(&EXPOSE)),
    opt("Upstreams", "upstreams", Many(&UPSTREAM)),
    opt("TransparentProxy", "transparent_proxy", One(&TRANSPARENT_PROXY)),
    opt("Config", "config", Free),
]);

static EXPOSE: Block = block(&[opt("Paths", "path", Many(&EXPOSE_PATH)), opt("Path", "", Many(&EXPOSE_PATH))]);

static EXPOSE_PATH: Block = block(&[
    zero("Path", "path", Text),
    zero("Protocol", "protocol", Text),
    zero("LocalPathPort", "local_path_port", Int),
    zero("ListenerPort", "listener_port", Text),
]);

static UPSTREAM: Block = block(&[
    zero("DestinationName", "destination_name", Text),
    zero("DestinationNamespace", "destination_namespace", Text),
    zero("DestinationPeer", "destination_peer", Text),
    zero("DestinationPartition", "destination_partition", Text),
    zero("DestinationType", "destination_type", Text),
    zero("LocalBindPort", "local_bind_port", Int),
    zero("Datacenter", "datacenter", Text),
    zero("LocalBindAddress", "local_bind_address", Text),
    zero("LocalBindSocketPath", "local_bind_socket_path", Text),
    zero("LocalBindSocketMode", "local_bind_socket_mode", Text),
    opt("MeshGateway", "mesh_gateway", One(&block(&[zero("Mode", "mode", Text)]))),
    opt("Config", "config", Free),
]);

static TRANSPARENT_PROXY: Block = block(&[
    zero("UID", "uid", Text),
    zero("OutboundPort", "outbound_port", Int),
    opt("ExcludeInboundPorts", "exclude_inbound_ports", Texts),
    opt("ExcludeOutboundPorts", "exclude_outbound_ports", Ints),
    opt("ExcludeOutboundCIDRs", "exclude_outbound_cidrs", Texts),
    opt("ExcludeUIDs", "exclude_uids", Texts),
    zero("NoDNS", "no_dns", Bool),
]);

static GATEWAY: Block = block(&[
    opt("Proxy", "proxy", One(&GATEWAY_PROXY)),
    opt("Ingress", "ingress", One(&INGRESS)),
    opt("Terminating", "terminating", One(&block(&[opt("Services", "service", Many(&LINKED_SERVICE))]))),
    opt("Mesh", "mesh", One(&block(&[]))),
]);

static GATEWAY_PROXY: Block = block(&[
    opt("ConnectTimeout", "connect_timeout", Duration),
    zero("EnvoyGatewayBindTaggedAddresses", "envoy_gateway_bind_tagged_addresses", Bool),
    opt("EnvoyGatewayBindAddresses", "envoy_gateway_bind_addresses", Keyed(&BIND_ADDRESS)),
    zero("EnvoyGatewayNoDefaultBind", "envoy_gateway_no_default_bind", Bool),
    zero("EnvoyDNSDiscoveryType", "envoy_dns_discovery_type", Text),
    opt("Config", "config", Free),
]);

static BIND_ADDRESS: Block = block(&[label("Name"), zero("Address", "address", Text), zero("Port", "port", Int)]);

static INGRESS: Block = block(&[opt("TLS", "tls", One(&TLS)), opt("Listeners", "listener", Many(&LISTENER))]);

static TLS: Block = block(&[
    zero("Enabled", "enabled", Bool),
    zero("TLSMinVersion", "tls_min_version", Text),
    zero("TLSMaxVersion", "tls_max_version", Text),
    opt("CipherSuites", "cipher_suites", Texts),
    opt("SDS", "sds", One(&SDS)),
]);

static SDS: Block = block(&[zero("ClusterName", "cluster_name", Text), zero("CertResource", "cert_resource", Text)]);

static LISTENER: Block = block(&[
    zero("Port", "port", Int),
    zero("Protocol", "protocol", Text),
    opt("Services", "service", Many(&INGRESS_SERVICE)),
]);

static INGRESS_SERVICE: Block = block(&[
    zero("Name", "name", Text),
    opt("Hosts", "hosts", Texts),
    opt("TLS", "tls", One(&TLS)),
    opt("RequestHeaders", "request_headers", One(&HEADER_CHANGES)),
    opt("ResponseHeaders", "response_headers", One(&HEADER_CHANGES)),
    opt("MaxConnections", "max_connections", Int),
    opt("MaxPendingRequests", "max_pending_requests", Int),
    opt("MaxConcurrentRequests", "max_concurrent_requests", Int),
]);

static HEADER_CHANGES: Block =
    block(&[opt("Add", "add", TextMap), opt("Set", "set", TextMap), opt("Remove", "remove", Texts)]);

static LINKED_SERVICE: Block = block(&[
    zero("Name", "name", Text),
    zero("CAFile", "ca_file", Text),
    zero("CertFile", "cert_file", Text),
    zero("KeyFile", "key_file", Text),
    zero("SNI", "sni", Text),
]);
