//! The `service` block and its checks.

use super::Kind::*;
use super::connect::CONNECT;
use super::task::IDENTITY;
use super::{Block, block, opt, zero};

pub static SERVICE: Block = block(&[
    zero("Name", "name", Text),
    opt("Tags", "tags", Texts),
    opt("CanaryTags", "canary_tags", Texts),
    zero("EnableTagOverride", "enable_tag_override", Bool),
    zero("PortLabel", "port", Text),
    zero("AddressMode", "address_mode", Text),
    zero("Address", "address", Text),
    opt("Checks", "check", Many(&CHECK)),
    opt("CheckRestart", "check_restart", One(&CHECK_RESTART)),
    opt("Connect", "connect", One(&CONNECT)),
    opt("Meta", "meta", TextMap),
    opt("CanaryMeta", "canary_meta", TextMap),
    opt("TaggedAddresses", "tagged_addresses", TextMap),
    zero("TaskName", "task", Text),
    zero("OnUpdate", "on_update", Text),
    opt("Identity", "identity", One(&IDENTITY)),
    opt("Weights", "weights", One(&block(&[zero("Passing", "passing", Int), zero("Warning", "warning", Int)]))),
    zero("Provider", "provider", Text),
    zero("Cluster", "cluster", Text),
    zero("Kind", "kind", Text),
]);

static CHECK: Block = block(&[
    zero("Name", "name", Text),
    zero("Type", "type", Text),
    zero("Command", "command", Text),
    opt("Args", "args", Texts),
    zero("Path", "path", Text),
    zero("Protocol", "protocol", Text),
    zero("PortLabel", "port", Text),
    zero("Expose", "expose", Bool),
    zero("AddressMode", "address_mode", Text),
    zero("Advertise", "advertise", Text),
    zero("Interval", "interval", Duration),
    zero("Timeout", "timeout", Duration),
    zero("InitialStatus", "initial_status", Text),
    zero("Notes", "notes", Text),
    zero("TLSServerName", "tls_server_name", Text),
    zero("TLSSkipVerify", "tls_skip_verify", Bool),
    opt("Header", "header", TextsMap),
    zero("Method", "method", Text),
    opt("CheckRestart", "check_restart", One(&CHECK_RESTART)),
    zero("GRPCService", "grpc_service", Text),
    zero("GRPCUseTLS", "grpc_use_tls", Bool),
    zero("TaskName", "task", Text),
    zero("SuccessBeforePassing", "success_before_passing", Int),
    zero("FailuresBeforeCritical", "failures_before_critical", Int),
    zero("FailuresBeforeWarning", "failures_before_warning", Int),
    zero("Body", "body", Text),
    zero("OnUpdate", "on_update", Text),
]);

static CHECK_RESTART: Block = block(&[
    zero("Limit", "limit", Int),
    opt("Grace", "grace", Duration),
    zero("IgnoreWarnings", "ignore_warnings", Bool),
]);
