//! The `task` block and what it holds, apart from services.

use serde_json::Value as Json;

use super::Kind::*;
use super::group::{CONSUL, NETWORK, RESTART, TASK_SCALING};
use super::job::{AFFINITY, CONSTRAINT};
use super::service::SERVICE;
use super::{Block, Field, append, block, each, finished, label, newer, opt, preset, zero};

pub static TASK: Block = finished(
    &[
        label("Name"),
        zero("Driver", "driver", Text),
        zero("User", "user", Text),
        opt("Lifecycle", "lifecycle", One(&LIFECYCLE)),
        opt("Config", "config", Free),
        opt("Constraints", "constraint", Many(&CONSTRAINT)),
        opt("Affinities", "affinity", Many(&AFFINITY)),
        opt("Env", "env", TextMap),
        opt("Services", "service", Many(&SERVICE)),
        opt("Resources", "resources", One(&RESOURCES)),
        opt("RestartPolicy", "restart", One(&RESTART)),
        opt("Meta", "meta", TextMap),
        opt("KillTimeout", "kill_timeout", Duration),
        opt("LogConfig", "logs", One(&LOGS)),
        opt("Artifacts", "artifact", Many(&ARTIFACT)),
        opt("Vault", "vault", One(&VAULT)),
        opt("Consul", "consul", One(&CONSUL)),
        opt("Templates", "template", Many(&TEMPLATE)),
        opt("DispatchPayload", "dispatch_payload", One(&block(&[zero("File", "file", Text)]))),
        opt("VolumeMounts", "volume_mount", Many(&VOLUME_MOUNT)),
        Field { omitted: true, ..opt("CSIPluginConfig", "csi_plugin", One(&CSI_PLUGIN)) },
        zero("Leader", "leader", Bool),
        zero("ShutdownDelay", "shutdown_delay", Duration),
        zero("KillSignal", "kill_signal", Text),
        zero("Kind", "kind", Text),
        opt("ScalingPolicies", "scaling", Many(&TASK_SCALING)),
        opt("Secrets", "secret", Many(&SECRET)),
        opt("Identity", "", One(&IDENTITY)),
        opt("Identities", "identity", Many(&IDENTITY)),
        opt("Actions", "action", Many(&ACTION)),
        opt("Schedule", "schedule", One(&block(&[opt("Cron", "cron", One(&SCHEDULE_CRON))]))),
    ],
    |task| {
        for identity in each(&mut task["Identities"].take()).map(Json::take) {
            if task["Identity"].is_null() && (identity["Name"] == "" || identity["Name"] == "default") {
                task["Identity"] = identity;
                if task["Identities"].is_null() {
                    task["Identities"] = Json::Array(Vec::new());
                }
            } else {
                append(&mut task["Identities"], [identity]);
            }
        }
        Ok(None)
    },
);

static LIFECYCLE: Block = block(&[zero("Hook", "hook", Text).required(), zero("Sidecar", "sidecar", Bool)]);

pub static RESOURCES: Block = block(&[
    opt("CPU", "cpu", Int),
    opt("Cores", "cores", Int),
    opt("MemoryMB", "memory", Int),
    opt("MemoryMaxMB", "memory_max", Int),
    opt("DiskMB", "disk", Int),
    opt("Networks", "network", Many(&NETWORK)),
    opt("Devices", "device", Many(&DEVICE)),
    opt("NUMA", "numa", One(&block(&[zero("Affinity", "affinity", Text), opt("Devices", "devices", Texts)]))),
    opt("SecretsMB", "secrets", Int),
    opt("IOPS", "iops", Int),
]);

static DEVICE: Block = block(&[
    label("Name"),
    opt("Count", "count", Int),
    opt("Constraints", "constraint", Many(&CONSTRAINT)),
    opt("Affinities", "affinity", Many(&AFFINITY)),
]);

pub static LOGS: Block = block(&[
    opt("MaxFiles", "max_files", Int),
    opt("MaxFileSizeMB", "max_file_size", Int),
    opt("Enabled", "enabled", Bool),
    opt("Disabled", "disabled", Bool),
]);

static ARTIFACT: Block = block(&[
    opt("GetterSource", "source", Text),
    opt("GetterOptions", "options", TextMap),
    opt("GetterHeaders", "headers", TextMap),
    opt("GetterMode", "mode", Text),
    opt("GetterInsecure", "insecure", Bool),
    opt("RelativeDest", "destination", Text),
    zero("Chown", "chown", Bool),
]);

pub static VAULT: Block = block(&[
    opt("Policies", "policies", Texts),
    zero("Role", "role", Text),
    opt("Namespace", "namespace", Text),
    zero("Cluster", "cluster", Text),
    preset("Env", "env", Bool, "true"),
    preset("DisableFile", "disable_file", Bool, "false"),
    preset("ChangeMode", "change_mode", Text, r#""restart""#),
    opt("ChangeSignal", "change_signal", Text),
    opt("AllowTokenExpiration", "allow_token_expiration", Bool),
]);

static TEMPLATE: Block = block(&[
    opt("SourcePath", "source", Text),
    opt("DestPath", "destination", Text),
    opt("EmbeddedTmpl", "data", Text),
    preset("ChangeMode", "change_mode", Text, r#""restart""#),
    opt("ChangeScript", "change_script", One(&CHANGE_SCRIPT)),
    opt("ChangeSignal", "change_signal", Text),
    opt("Once", "once", Bool),
    preset("Splay", "splay", Duration, "5000000000"),
    preset("Perms", "perms", Text, r#""0644""#),
    opt("Uid", "uid", Int),
    opt("Gid", "gid", Int),
    opt("LeftDelim", "left_delimiter", Text),
    opt("RightDelim", "right_delimiter", Text),
    opt("Envvars", "env", Bool),
    opt("VaultGrace", "vault_grace", Duration),
    opt("Wait", "wait", One(&block(&[opt("Min", "min", Duration), opt("Max", "max", Duration)]))),
    preset("ErrMissingKey", "error_on_missing_key", Bool, "false"),
]);

static CHANGE_SCRIPT: Block = block(&[
    opt("Command", "command", Text),
    preset("Args", "args", Texts, "[]"),
    preset("Timeout", "timeout", Duration, "5000000000"),
    preset("FailOnError", "fail_on_error", Bool, "false"),
    newer("RunOnFirstRender", "run_on_first_render", Bool),
]);

pub static VOLUME_MOUNT: Block = block(&[
    opt("Volume", "volume", Text),
    opt("Destination", "destination", Text),
    opt("ReadOnly", "read_only", Bool),
    opt("PropagationMode", "propagation_mode", Text),
    opt("SELinuxLabel", "selinux_label", Text),
]);

static CSI_PLUGIN: Block = block(&[
    zero("ID", "id", Text),
    zero("Type", "type", Text),
    zero("MountDir", "mount_dir", Text),
    zero("StagePublishBaseDir", "stage_publish_base_dir", Text),
    zero("HealthTimeout", "health_timeout", Duration),
]);

pub static SECRET: Block = block(&[
    label("Name"),
    zero("Provider", "provider", Text),
    zero("Path", "path", Text),
    opt("Config", "config", Free),
    opt("Env", "env", TextMap),
]);

pub static IDENTITY: Block = block(&[
    zero("Name", "name", Text),
    opt("Audience", "aud", Texts),
    zero("ChangeMode", "change_mode", Text),
    zero("ChangeSignal", "change_signal", Text),
    zero("Env", "env", Bool),
    zero("File", "file", Bool),
    zero("Filepath", "filepath", Text),
    zero("ServiceName", "service_name", Text),
    zero("TTL", "ttl", Duration),
]);

static ACTION: Block = block(&[label("Name"), zero("Command", "command", Text).required(), opt("Args", "args", Texts)]);

static SCHEDULE_CRON: Block =
    block(&[zero("Start", "start", Text), zero("End", "end", Text), zero("Timezone", "timezone", Text)]);
