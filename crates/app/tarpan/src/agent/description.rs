//! An agent's configuration as `/v1/agent/self` shows it: under Nomad's names, and in the type that Nomad gives each.
//!
//! Invariant: it has only settings that take effect here, and no token, password or key.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tarpan_config::{ClientConfig, Config, Endpoint, ServerConfig};
use tarpan_model::job::Object;
use tarpan_model::time::Nanos;

fn nanos(duration: Duration) -> Nanos {
    Nanos(duration.as_nanos().try_into().unwrap_or(0))
}

fn path(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn joined(items: impl IntoIterator<Item = impl ToString>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

pub(super) fn of(config: &Config) -> Object {
    let (api, server, client) = (&config.api, config.server.as_ref(), config.client.as_ref());
    let bound = |endpoint: &Endpoint| joined(&endpoint.ips, " ");
    let headers: Object = api.response_headers.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    let fields = [
        ("Region", json!(config.region)),
        ("Datacenter", json!(config.datacenter)),
        ("NodeName", json!(config.name)),
        ("DataDir", json!(path(&config.data_dir))),
        ("DevMode", json!(api.dev_mode)),
        ("Files", config.files.iter().map(|file| path(file)).collect()),
        ("BindAddr", json!(config.http.ips.first())),
        ("Addresses", json!({"HTTP": bound(&config.http), "RPC": server.map(|_| bound(&config.rpc))})),
        ("Ports", json!({"HTTP": config.http.port, "RPC": server.map(|_| config.rpc.port)})),
        ("AdvertiseAddrs", json!({"HTTP": config.http.advertised(), "RPC": server.map(|_| config.rpc.advertised())})),
        ("LogJson", json!(config.log.json)),
        ("LogIncludeLocation", json!(config.log.include_location)),
        ("LogFile", json!("")),
        ("EnableSyslog", json!(false)),
        ("EnableDebug", json!(false)),
        ("LeaveOnInt", json!(false)),
        ("LeaveOnTerm", json!(false)),
        ("DisableUpdateCheck", json!(true)),
        ("DisableAnonymousSignature", json!(true)),
        ("HTTPAPIResponseHeaders", headers.into()),
        ("Limits", limits(config)),
        ("ACL", access(config)),
        ("Audit", json!({"Enabled": config.audit.is_some()})),
        ("TLSConfig", tls(config)),
        (
            "Telemetry",
            json!({"PrometheusMetrics": true, "PublishAllocationMetrics": false, "PublishNodeMetrics": false}),
        ),
        ("UI", json!({"Enabled": config.ui, "ShowCLIHints": false})),
        ("Server", server.map_or_else(|| json!({"Enabled": false}), |server| of_server(server, config))),
        ("Client", client.map_or_else(|| json!({"Enabled": false}), of_client)),
        ("Plugins", client.into_iter().flat_map(plugins).collect()),
        (
            "Version",
            json!({"Version": env!("CARGO_PKG_VERSION"), "VersionMetadata": "tarpan", "VersionPrerelease": ""}),
        ),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn limits(config: &Config) -> Value {
    let link = config.server.as_ref().map(|server| server.link);
    json!({
        "HTTPMaxConnsPerClient": config.api.max_connections_per_client,
        "HTTPSHandshakeTimeout": nanos(config.api.tls_handshake_timeout).to_string(),
        "RPCMaxConnsPerClient": link.map(|link| link.connections_per_client),
        "RPCHandshakeTimeout": link.map(|link| nanos(link.handshake_timeout).to_string()),
    })
}

fn access(config: &Config) -> Value {
    json!({
        "Enabled": config.api.access_control,
        "TokenMinExpirationTTL": config.access.token_min_ttl.0,
        "TokenMaxExpirationTTL": config.access.token_max_ttl.0,
    })
}

fn tls(config: &Config) -> Value {
    let tls = config.tls.as_ref();
    json!({
        "CAFile": tls.and_then(|tls| tls.ca_file.as_deref()).map(path).unwrap_or_default(),
        "CertFile": tls.map(|tls| path(&tls.cert_file)).unwrap_or_default(),
        "KeyFile": tls.map(|tls| path(&tls.key_file)).unwrap_or_default(),
        "TLSMinVersion": if tls.is_some_and(|tls| tls.only_tls13) { "tls13" } else { "tls12" },
        "VerifyHTTPSClient": tls.is_some_and(|tls| tls.verify_https_client),
        "VerifyServerHostname": tls.is_some_and(|tls| tls.verify_server_hostname),
    })
}

fn of_server(server: &ServerConfig, config: &Config) -> Value {
    let (control, jobs) = (&server.control, &config.api.admission);
    let retention = &control.retention;
    json!({
        "Enabled": true,
        "DataDir": path(&server.data_dir),
        "BootstrapExpect": server.etcd.is_none().then_some(1),
        "EnableEventBroker": true,
        "NumSchedulers": 1,
        "MinHeartbeatTTL": control.heartbeat_interval.0,
        "HeartbeatGrace": control.heartbeat_grace.0,
        "FailoverHeartbeatTTL": control.failover_grace.0,
        "JobGCInterval": control.gc_interval.to_string(),
        "JobGCThreshold": retention.jobs.to_string(),
        "EvalGCThreshold": retention.evals.to_string(),
        "BatchEvalGCThreshold": retention.batch_evals.to_string(),
        "DeploymentGCThreshold": retention.deployments.to_string(),
        "NodeGCThreshold": retention.nodes.to_string(),
        "ACLTokenGCThreshold": retention.tokens.to_string(),
        "JobDefaultPriority": jobs.default_priority,
        "JobMaxPriority": jobs.max_priority,
        "JobMaxCount": jobs.max_count,
        "JobMaxSourceSize": config.api.max_source_bytes.to_string(),
        "ClientIntroduction": {
            "DefaultIdentityTTL": config.access.join_default_ttl.0,
            "MaxIdentityTTL": config.access.join_max_ttl.0,
        },
        "Search": {"FuzzyEnabled": true},
    })
}

fn of_client(client: &ClientConfig) -> Value {
    let node = &client.node;
    let volumes =
        node.host_volumes.iter().map(|(name, it)| json!({"Name": name, "Path": it.path, "ReadOnly": it.read_only}));
    let networks = node
        .networks
        .iter()
        .map(|it| json!({"Name": it.name, "Interface": it.device, "ReservedPorts": joined(&it.reserved_ports, ",")}));
    let reserved = json!({
        "CPU": node.reserved.cpu,
        "MemoryMB": node.reserved.memory_mb,
        "DiskMB": node.reserved.disk_mb,
        "Cores": joined(&node.reserved_cores, ","),
        "ReservedPorts": joined(&node.reserved_ports, ","),
    });
    let artifact = json!({
        "HTTPReadTimeout": nanos(node.artifacts.http_timeout).to_string(),
        "HTTPMaxSize": node.artifacts.http_max_bytes.to_string(),
        "GitTimeout": nanos(node.artifacts.git_timeout).to_string(),
        "DecompressionFileCountLimit": node.artifacts.max_unpacked_files,
        "DecompressionSizeLimit": node.artifacts.max_unpacked_bytes.to_string(),
    });
    let default_network = node.networks.iter().find(|it| it.name == tarpan_model::node::HostNetwork::DEFAULT);
    let fields = [
        ("Enabled", json!(true)),
        ("Servers", json!(client.servers)),
        ("NodeClass", json!(node.class)),
        ("NodePool", json!(node.pool)),
        ("Meta", json!(node.meta)),
        ("StateDir", json!(path(&node.state_dir))),
        ("AllocDir", json!(path(&node.alloc_dir))),
        ("NetworkInterface", json!(default_network.map_or("", |it| &it.device))),
        ("HostNetworks", networks.collect()),
        ("HostVolumes", volumes.collect()),
        ("MinDynamicPort", json!(node.dynamic_ports.start())),
        ("MaxDynamicPort", json!(node.dynamic_ports.end())),
        ("BridgeNetworkName", json!(node.bridge.name)),
        ("BridgeNetworkSubnet", json!(node.bridge.subnet)),
        ("BridgeNetworkHairpinMode", json!(node.bridge.hairpin)),
        ("CNIPath", json!(joined(node.bridge.cni_path.iter().map(|it| it.display()), ":"))),
        ("CpuCompute", json!(node.cpu_total_compute.unwrap_or(0))),
        ("MemoryMB", json!(node.memory_total_mb.unwrap_or(0))),
        ("DiskTotalMB", json!(node.disk_total_mb.unwrap_or(0))),
        ("DiskFreeMB", json!(node.disk_free_mb.unwrap_or(0))),
        ("Reserved", reserved),
        ("ReservableCores", json!(joined(node.reservable_cores.iter().flatten(), ","))),
        ("MaxKillTimeout", json!(nanos(node.max_kill_timeout).to_string())),
        ("DisableRemoteExec", json!(node.disable_remote_exec)),
        ("NoHostUUID", json!(true)),
        ("NomadServiceDiscovery", json!(true)),
        ("GCInterval", json!(nanos(node.gc.interval).0)),
        ("GCMaxAllocs", json!(node.gc.max_allocs)),
        ("GCDiskUsageThreshold", json!(node.gc.disk_usage_percent)),
        ("GCInodeUsageThreshold", json!(node.gc.inode_usage_percent)),
        ("Artifact", artifact),
        ("TemplateConfig", json!({"FunctionDenylist": node.template_function_denylist, "DisableSandbox": false})),
        ("Users", json!({"MinDynamicUser": node.users.ids.start(), "MaxDynamicUser": node.users.ids.end()})),
    ];
    fields.into_iter().collect()
}

fn plugins(client: &ClientConfig) -> [Value; 2] {
    let plugins = &client.node.plugins;
    [
        json!({"Name": "raw_exec", "Config": {"enabled": plugins.raw_exec.enabled}}),
        json!({"Name": "docker", "Config": {"volumes": [{"enabled": plugins.docker.volumes_enabled}]}}),
    ]
}
