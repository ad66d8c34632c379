//! The messages for invalid jobs. The rules that Nomad has too are compared with it in `against_nomad`.

use expect_test::expect;
use serde_json::json;

use crate::{admit_default, written};

/// The problems of each job, or its warnings if it has none.
fn outcomes(jobs: &[&str]) -> String {
    let verdict = |parts: &&str| match admit_default(written(parts)) {
        Ok(admitted) if admitted.warnings.is_empty() => "admitted\n".to_owned(),
        Ok(admitted) => admitted.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect(),
        Err(refusal) => format!("{refusal}\n"),
    };
    jobs.iter().map(verdict).collect::<String>().replace("group \"g\", task \"t\"", "task")
}

#[test]
fn all_problems_come_at_once_each_with_its_place() {
    let job = r#"type = "servce" | network { port "http" {} }; service { port = "htp" }
        | driver = "exec"; config { comand = "x" }; kill_signal = "SIGFOO"; template { data = "{{if}}"; destination = "a" }"#;
    expect![[r#"
        the job has 6 problems:
          * type: "servce" is not one of service, batch, system, sysbatch; did you mean "service"?
          * group "g", task "t", template "a": data, line 1, column 5: expected a value, found the end of the action
          * group "g", task "t": kill_signal: "SIGFOO" is not a signal; use a name such as SIGTERM or SIGHUP
          * group "g", task "t": exec config: key "command" is required
          * group "g", task "t": exec config: unknown key "comand" (did you mean "command"?)
          * group "g", service: the group's network has no port "htp"; did you mean "http"?"#]]
    .assert_eq(&admit_default(written(job)).unwrap_err().to_string());
}

#[test]
fn what_would_fail_on_a_node_is_refused() {
    expect![[r#"
        task: Tarpan does not support the driver "dokcer"; it has raw_exec, exec, docker; did you mean "docker"?
        task: docker config: key "image" is required
        the job has 2 problems:
          * task: docker config: key "args" must be a list, such as ["a", "b"]
          * task: docker config: key "privileged" must be true or false, not "yes"
        task: the group's network has no port "db"
        task, volume_mount: the group has no volume "v"
        task, volume_mount: raw_exec cannot mount volumes; use the host's path, or the exec driver
        group "g", service, check: the group's network has no port "x"
        group "g", service: the group has no task "u"
        the job has 2 problems:
          * task, template "../u/a": destination "../u/a" leads out of the task's directory
          * task, template "../u/a": data, line 1, column 3: there is no function `nomadVr`; did you mean `nomadVar`?
        group "g", task "alloc": this name is taken by a folder of the allocation
        group "g", network, dns: the server "dns.example" is not an IP address
        constraint: no node has ${node.clas}; a node has attr.*, meta.* and node.unique.id, node.unique.name, node.datacenter, node.class, node.pool; did you mean "node.class"?
        depends_on: a job cannot depend on itself
        periodic: "61 * * * *" is not a cron expression: the minute field takes 0 to 59, not "61"
    "#]].assert_eq(&outcomes(&[
        r#"| | driver = "dokcer""#,
        r#"| | driver = "docker""#,
        r#"| | driver = "docker"; config { image = "i"; privileged = "yes"; args = "a" }"#,
        r#"| | driver = "docker"; config { image = "i"; ports = ["db"] }"#,
        r#"| | driver = "exec"; config { command = "x" }; volume_mount { volume = "v"; destination = "/v" }"#,
        r#"| volume "v" { type = "host"; source = "s" } | volume_mount { volume = "v"; destination = "/v" }"#,
        r#"| service { check { type = "tcp"; port = "x"; interval = "1s"; timeout = "1s" } }"#,
        r#"| service { task = "u" }"#,
        r#"| | template { data = "{{nomadVr 1}}"; destination = "../u/a" }"#,
        r#"| task "alloc" { driver = "exec"; config { command = "x" } }"#,
        r#"| network { dns { servers = ["dns.example"] } }"#,
        r#"constraint { attribute = "${node.clas}"; value = "a" }"#,
        r#"depends_on { job = "j" }"#,
        r#"type = "batch"; periodic { crons = ["61 * * * *"] }"#,
    ]));
}

#[test]
fn a_template_that_is_known_to_fail_is_named_at_submission() {
    let outcome = |data: &str| outcomes(&[&format!(r#"| | template {{ data = "{data}"; destination = "a" }}"#)]);
    expect![[r#"
        task, template "a": Tarpan does not support this template: line 1, column 3: service: Consul's namespaces, partitions and peers are not supported
        warning: task, template "a": data, line 1, column 3: `node` with a name fails on every other node; `nodes` lists them all
    "#]]
    .assert_eq(&(outcome("{{service `db?ns=a`}}{{node `b`}}") + &outcome("{{node `b`}}")));
}

#[test]
fn a_name_in_config_must_have_a_source() {
    let docker = |arg: &str, more: &str| {
        format!(
            r#"meta {{ a-b = 1 }} | network {{ port "http" {{}} }} | driver = "docker"; config {{ image = "i"; args = ["{arg}"] }}; {more}"#
        )
    };
    let process = |arg: &str| format!(r#"| | driver = "raw_exec"; config {{ command = "sh"; args = ["{arg}"] }}"#);
    let env_template = |data: &str| format!(r#"template {{ data = "{data}"; destination = "e"; env = true }}"#);
    let fine = [
        docker("${NOMAD_PORT_http} ${NOMAD_META_A_B} ${attr.x} ${node.class} $X $${X:-2} $$${X}", ""),
        docker("${X} ${env.X}", "env { X = 1 }"),
        docker("${X}", &env_template("X={{key 1}}")),
        docker("${X}", &env_template("{{key 1}}")),
        process("${HOME}"),
    ];
    assert_eq!(outcomes(&fine.each_ref().map(String::as_str)), "admitted\n".repeat(5));
    let doubtful = [
        docker("${NOMAD_PORT_htp}", ""),
        docker("${NOMAD_TASKDIR}", ""),
        docker("${HOME}", &env_template("X={{key 1}}")),
        process("${i}"),
        process("N=1 && echo ${N}"),
        process("${JAVA_HOME}"),
    ];
    expect![[r#"
        task: config uses ${NOMAD_PORT_htp}, but the group's network has no port "htp"; did you mean "http"?
        task: config uses ${NOMAD_TASKDIR}, which nothing sets; did you mean "NOMAD_TASK_DIR"?
        task: config uses ${HOME}, which nothing sets; for a shell to read it, write $HOME or $$${HOME}
        task: config uses ${i}, which nothing sets; for a shell to read it, write $i or $$${i}
        task: config uses ${N}, which nothing sets; for a shell to read it, write $N or $$${N}
        warning: task: config uses ${JAVA_HOME}, which only the agent's own environment could set; for a shell to read it, write $JAVA_HOME or $$${JAVA_HOME}
    "#]].assert_eq(&outcomes(&doubtful.each_ref().map(String::as_str)));
}

#[test]
fn a_name_is_accepted_where_the_node_will_find_it() {
    let args = |arg: &str| format!(r#"driver = "exec"; config {{ command = "x"; args = ["{arg}"] }}"#);
    let dispatched = r#"type = "batch"; parameterized { meta_optional = ["a-b"] }"#;
    let fine = [
        format!("{dispatched} | | {}", args("${NOMAD_META_a_b} ${NOMAD_META_A_B} ${NOMAD_JOB_PARENT_ID}")),
        format!(r#"| | {}; identity {{ env = true }}; env {{ T = "${{NOMAD_TOKEN}}" }}"#, args("${NOMAD_TOKEN}")),
        format!(r#"| network {{ mode = "bridge"; port "p" {{}} }} | {}"#, args("${NOMAD_ALLOC_IP_p} ${PATH}")),
        format!(
            r#"| volume "a0" {{ type = "host"; source = "s" }} | {}
                volume_mount {{ volume = "a${{NOMAD_ALLOC_INDEX}}"; destination = "/a" }}"#,
            args("")
        ),
        r#"| | template { data = "a"; destination = "a"; change_mode = "signal"; change_signal = "${meta.signal}" }"#
            .into(),
        r#"| | env { FOR_ANOTHER_PROGRAM = "${level} ${HOME}" }"#.into(),
    ];
    assert_eq!(outcomes(&fine.each_ref().map(String::as_str)), "admitted\n".repeat(fine.len()));
    let doubtful = [
        format!("| | {}", args("${NOMAD_TOKEN}")),
        format!("| | {}", args("${NOMAD_JOB_PARENT_ID}")),
        format!("| | {}", args("${NOMAD_MEMORY_MAX_LIMIT}")),
        format!(r#"| network {{ port "p" {{}} }} | {}"#, args("${NOMAD_ALLOC_IP_p}")),
        format!("| | {}", args("${HOME}")),
        format!("| | {}; env {{ a-b = 1 }}", args("${a_b}")),
        r#"| | driver = "docker"; config { image = "i"; labels = { "${NOMAD_DX}" = "a" } }"#.into(),
        r#"| network { port "p" { host_network = "${NOMAD_DC}" } }"#.into(),
        r#"constraint { attribute = "${node.region}"; value = "global" }"#.into(),
        r#"constraint { attribute = "${meta.a}"; value = "rack-${meta.b}" }"#.into(),
        r#"| | env { A = "${NOMAD_PORT_http}" }"#.into(),
        r#"| service { tags = ["${NOMAD_TASK_NAME}", "${node.clas}"] }"#.into(),
    ];
    expect![[r#"
        task: config uses ${NOMAD_TOKEN}, which is set only in a task with identity { env = true }
        task: config uses ${NOMAD_JOB_PARENT_ID}, which is set only in a periodic or parameterized job
        task: config uses ${NOMAD_MEMORY_MAX_LIMIT}, which is set only in a task with memory_max
        task: config uses ${NOMAD_ALLOC_IP_p}, which is set only in bridge mode
        task: config uses ${HOME}, which nothing sets; for a shell to read it, write $HOME or $$${HOME}
        task: config uses ${a_b}, which nothing sets; did you mean "a-b"?
        task: config uses ${NOMAD_DX}, which nothing sets; did you mean "NOMAD_DC"?
        group "g", network, port "p": no node has ${NOMAD_DC}; a node has attr.*, meta.* and node.unique.id, node.unique.name, node.datacenter, node.class, node.pool
        constraint: ${node.region} cannot choose among nodes: all nodes of a cluster are in its region
        warning: constraint: "rack-${meta.b}" is plain text: a node's value replaces only a ${…} that stands alone
        warning: task: env keeps the text ${NOMAD_PORT_http}, but the group's network has no port "http"
        warning: group "g": service keeps the text ${NOMAD_TASK_NAME}, which nothing sets; did you mean "NOMAD_JOB_NAME"?
        warning: group "g": service keeps the text ${node.clas}, which nothing sets; did you mean "node.class"?
    "#]].assert_eq(&outcomes(&doubtful.each_ref().map(String::as_str)));
}

#[test]
fn an_attribute_that_no_node_has_by_default_gives_a_warning() {
    expect![[r#"
        warning: constraint: no node has ${attr.platform.aws.placement.availability-zone}, unless its agent is configured to ask its cloud
        warning: group "g", affinity: no node has ${attr.consul.datacenter}, since the service catalogue is built in
        warning: group "g", spread: no node has ${attr.unique.consul.name}, since the service catalogue is built in
        warning: task, constraint: no node has ${attr.vault.version}, since Tarpan does not use Vault
        warning: group "g": service: no node has ${attr.unique.platform.aws.public-ipv4}, unless its agent is configured to ask its cloud
        warning: task: env: no node has ${attr.driver.java.version}, since Tarpan lacks that driver
        warning: task: config: no node has ${attr.platform.gce.zone}, unless its agent is configured to ask its cloud
        admitted
    "#]].assert_eq(&outcomes(&[
        r#"constraint { attribute = "${attr.platform.aws.placement.availability-zone}"; operator = "is_set" }"#,
        r#"| affinity { attribute = "a"; value = "${attr["consul.datacenter"]}" }"#,
        r#"| spread { attribute = "${attr.unique.consul.name}" }"#,
        r#"| | constraint { attribute = "${attr.vault.version}"; semver = ">= 1.0.0" }"#,
        r#"| service { address = "${attr.unique.platform.aws.public-ipv4}" }"#,
        r#"| | env { JAVA = "${attr.driver.java.version}" }"#,
        r#"| | driver = "docker"; config { image = "${node.attr.platform.gce.zone}/i" }"#,
        r#"constraint { attribute = "${attr.unique.hostname}"; value = "${meta.platform.a}" }"#,
    ]));
}

#[test]
fn fields_of_nomad_2_work_or_are_refused_by_name() {
    let script = r#"| | template { data = "a"; destination = "a"; change_mode = "script"
        change_script { command = "x"; run_on_first_render = ON } }"#;
    expect![[r#"
        group "g": Tarpan does not support max_run_duration
        task, template "a", change_script: Tarpan does not support run_on_first_render
        admitted
        admitted
        warning: group "g", reschedule: with a delay under 5s and no limit, a task that cannot start anywhere keeps the scheduler busy
    "#]].assert_eq(&outcomes(&[
        r#"type = "batch" | max_run_duration = "1h""#,
        &script.replace("ON", "true"),
        &script.replace("ON", "false"),
        r#"type = "batch" | reschedule { delay = "1s" }"#,
        r#"| reschedule { delay = "1s" }"#,
    ]));
    let mut job = written("");
    job["TaskGroups"][0]["MaxRunDuration"] = json!(null);
    assert!(admit_default(job.clone()).is_ok());
    job["TaskGroups"][0]["MaxRunDuration"] = json!(1_000_000_000);
    assert!(admit_default(job).unwrap_err().to_string().contains("does not support max_run_duration"));
}

#[test]
fn a_cron_expression_that_would_run_at_other_times_than_it_says_is_refused() {
    let job = |spec| format!(r#"type = "batch"; periodic {{ crons = ["{spec}"] }}"#);
    let jobs = ["*/90 * * * *", "0 22-2 * * *", "0 0 L-2 * *", "@daily 2030"].map(job);
    expect![[r#"
        periodic: "*/90 * * * *" is not a cron expression: a step in the minute field is from 1 to 59, since it starts over each time the field does: "*/90"
        periodic: "0 22-2 * * *" is not a cron expression: the range "22-2" runs backwards; write it as two ranges with a comma between them
        periodic: "0 0 L-2 * *" is not a cron expression: the day field takes 1 to 31, not "L-2"
        periodic: "@daily 2030" is not a cron expression: write minute, hour, day, month and weekday, or a name such as @daily
    "#]].assert_eq(&outcomes(&jobs.each_ref().map(String::as_str)));
}

#[test]
fn features_that_tarpan_lacks_are_refused_by_name() {
    expect![[r#"
        task: Tarpan does not support Vault (the vault block)
        Tarpan does not support another region: the job asks for "us", and this is "global"
        Tarpan does not support multi-region jobs (the multiregion block)
        group "g", service: Tarpan does not support Consul Connect (the connect block)
        group "g", volume "v": Tarpan does not support CSI volumes; use type = "host"
        group "g", volume "v": Tarpan does not support sticky
        group "g", network: Tarpan does not support cni/* networks (mode = "cni/x"); use "bridge" or "host"
        task: Tarpan does not support the driver "java"; it has raw_exec, exec, docker
        the job has 2 problems:
          * task, resources: Tarpan does not support devices (the device block)
          * task, resources: Tarpan does not support numa
        task: Tarpan does not support CSI plugins (the csi_plugin block)
        task: Tarpan does not support named identities, which are for Vault, Consul and other outside systems (the identity block)
        task: Tarpan does not support secret providers other than nomadVar in a template (the secret block)
        task, artifact: Tarpan does not support hg artifacts; it fetches over http, https and git, and from S3 and GCS
        task, template "a": Tarpan does not support this template: line 1, column 3: function `secret` is not supported: it needs Vault; keep the secret in a variable and read it with nomadVar
    "#]].assert_eq(&outcomes(&[
        "vault {}",
        r#"region = "us""#,
        r#"multiregion { region "a" {} }"#,
        "| service { connect { native = true } }",
        r#"| volume "v" { type = "csi"; source = "s" }"#,
        r#"| volume "v" { type = "host"; source = "s"; sticky = true }"#,
        r#"| network { mode = "cni/x" }"#,
        r#"| | driver = "java""#,
        r#"| | resources { device "gpu" {}; numa { affinity = "require" } }"#,
        r#"| | csi_plugin { id = "a" }"#,
        r#"| | identity { name = "aws" }"#,
        r#"| | secret "s" {}"#,
        r#"| | artifact { source = "hg::https://a/b" }"#,
        r#"| | template { data = "{{secret 1}}"; destination = "a" }"#,
    ]));
}

#[test]
fn an_artifact_is_read_as_the_node_reads_it() {
    expect![[r#"
        admitted
        admitted
        task, artifact: "rar" is no kind of archive that Tarpan unpacks
        task, artifact: a checksum of type md5 has 32 hexadecimal digits
        task, artifact: a repository is a directory, so its mode cannot be "file"
        warning: task, artifact: the header "A" has no effect: it is sent only to an http or https source
    "#]]
    .assert_eq(&outcomes(&[
        r#"| | artifact { source = "b.s3.amazonaws.com/k" }; artifact { source = "gs://b/k" }"#,
        r#"| | artifact { source = "http://a/b"; options { checksum = "900150983cd24fb0d6963f7d28e17f72" } }"#,
        r#"| | artifact { source = "http://a/b?archive=rar" }"#,
        r#"| | artifact { source = "http://a/b?checksum=md5:00" }"#,
        r#"| | artifact { source = "git::http://a/b"; mode = "file" }"#,
        r#"| | artifact { source = "s3://b/k"; headers { A = "b" } }"#,
    ]));
}

#[test]
fn settings_without_effect_give_a_warning() {
    expect![[r#"
        warning: group "g", network: mbits has no effect: bandwidth is not reserved
        warning: group "g", consul: namespace has no effect: the service catalogue is built in
        warning: group "g": max_client_disconnect has no effect: write disconnect { lost_after = … }
        warning: group "g", service: enable_tag_override has no effect: the service catalogue is built in
        warning: task, template "a": change_signal has no effect: change_mode is "restart"
        warning: constraint: "arch" is plain text, the same on every node; a node's value is written ${attr.name}
    "#]]
    .assert_eq(&outcomes(&[
        "| network { mbits = 1 }",
        r#"| consul { namespace = "a" }"#,
        r#"| max_client_disconnect = "1h""#,
        "| service { enable_tag_override = true }",
        r#"| | template { data = "a"; destination = "a"; change_signal = "SIGHUP" }"#,
        r#"constraint { attribute = "arch"; value = "a" }"#,
    ]));
}

#[test]
fn json_with_unknown_fields_wrong_types_or_too_much_is_refused() {
    let with = |key: &str, value| {
        let mut job = written("");
        job["TaskGroups"][0][key] = value;
        admit_default(job).unwrap_err().problems.remove(0).to_string() + "\n"
    };
    let told = [
        with("Cuont", json!(2)),
        with("Count", json!("2")),
        with("Meta", json!({"a": "x".repeat(9 << 20)})),
        with("Tasks", vec![json!({}); 200_000].into()),
        with("Tasks", vec![json!({}); 2001].into()),
        with("Constraints", vec![json!({}); 1001].into()),
    ];
    expect![[r#"
        group "g": there is no field "Cuont"; did you mean "Count"?
        TaskGroups[0].Count: must be a whole number
        the job is larger than 8 MiB
        Job: must hold at most 100000 lists and objects
        the job has more than 2000 tasks
        group "g": there are more than 1000 constraint blocks
    "#]]
    .assert_eq(&told.concat());
}
