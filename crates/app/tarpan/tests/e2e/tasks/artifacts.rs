//! Artifacts from a file server on loopback.

use std::process::Command;

use tarpan_testkit::{ChildGuard, Scratch, free_port, http, needs, program, run, wait_until};

use super::{block, job};
use crate::harness::{Agent, SLEEPER, shell_task};

struct Files {
    address: String,
    _server: ChildGuard,
    dir: Scratch,
}

impl Files {
    /// Serves what `script` makes.
    fn serve(script: &str) -> Files {
        let (dir, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
        run(Command::new("sh").args(["-ec", script]).current_dir(dir.path())).success();
        let server = ChildGuard::spawn(
            Command::new(program("busybox")).args(["httpd", "-f", "-p", &address]).current_dir(dir.path()),
        );
        wait_until("the file server answers", || http::get(&address, "/").is_ok());
        Files { address, _server: server, dir }
    }

    /// `@` in the source stands for the server.
    fn artifact(&self, source: &str, more: &[&str]) -> String {
        let source = source.replace('@', &format!("http://{}", self.address));
        block("artifact", &[&format!("source = {source:?}"), &more.join("\n")])
    }
}

#[test]
fn a_task_runs_what_was_downloaded_unpacked_and_cloned() {
    needs!(Program("busybox"), Program("git"));
    let files = Files::serve(
        r#"mkdir bin; printf '#!/bin/sh\ncat local/repo/version local/rendered secrets/key\n' >bin/run; chmod +x bin/run
        tar czf app-dc1.tar.gz bin; sha256sum app-dc1.tar.gz | cut -c-64 >sum
        echo 'for {{ env "NOMAD_JOB_NAME" }}' >conf.tpl; echo secret >key
        git init -q work; cd work; git config user.name a; git config user.email a@b.test
        echo v1 >version; git add .; git commit -qm 1; git tag one; echo v2 >version; git commit -qam 2
        git clone -q --bare . ../repo.git; git -C ../repo.git update-server-info"#,
    );
    let checksum = format!("checksum = \"sha256:{}\"", std::fs::read_to_string(files.dir.join("sum")).unwrap().trim());
    let more = [
        files.artifact("@/app-${node.datacenter}.tar.gz", &[&block("options", &[&checksum])]),
        files.artifact("git::@/repo.git", &["destination = \"local/repo\"", &block("options", &["ref = \"one\""])]),
        files.artifact("@/key", &["destination = \"${NOMAD_SECRETS_DIR}/key\"", "mode = \"file\""]),
        files.artifact("@/conf.tpl", &[]),
        block("template", &["source = \"local/conf.tpl\"", "destination = \"local/rendered\""]),
    ];
    let agent = Agent::start();
    agent.run_job(&job("fetch", "batch", &shell_task("main", "local/bin/run", &more.concat())));
    let alloc = agent.wait_for_alloc("fetch", "complete");
    assert_eq!(agent.alloc_file(&alloc, "alloc/logs/main.stdout.0"), "v1\nfor fetch\nsecret\n");
}

#[test]
fn a_failed_download_or_a_full_disk_fails_that_task_alone() {
    needs!(Root, Program("busybox"));
    let files = Files::serve("head -c 3000000 /dev/zero >large; echo small >small");
    let mut agent = Agent::setup().prepare();
    let allocs = agent.data_dir().join("alloc");
    std::fs::create_dir_all(&allocs).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=1m,mode=711", "tmpfs"]).arg(&allocs)).success();
    agent.restart();
    agent.run_job(&job("bystander", "service", &shell_task("main", SLEEPER, "")));
    agent.task_pid(&agent.only_alloc("bystander"), "main");
    let wrong_sum = format!("@/small?checksum=md5:{}", "0".repeat(32));
    for (name, source, cause) in [
        ("missing", "@/missing", "the server answered 404 Not Found"),
        ("tampered", &wrong_sum, "its checksum is"),
        ("large", "@/large", "No space left on device"),
    ] {
        agent.run_job(&job(name, "batch", &shell_task("main", "true", &files.artifact(source, &[]))));
        agent.assert_task_fails(name, cause);
    }
    wait_until("the failed download is gone", || std::fs::read_dir(allocs.join(".staging")).unwrap().count() == 0);
    agent.run_job(&job("small", "batch", &shell_task("main", "test -s local/small", &files.artifact("@/small", &[]))));
    agent.wait_for_alloc("small", "complete");
    agent.wait_for_alloc("bystander", "running");
}

#[test]
fn a_clouds_attribute_places_a_task_and_names_its_object_and_no_key_is_shown() {
    needs!(Program("busybox"));
    let files = Files::serve(
        r#"mkdir -p computeMetadata/v1/instance bucket; echo near >bucket/west
        echo '{"id": 1, "zone": "projects/1/zones/west"}' >computeMetadata/v1/instance/index.html"#,
    );
    let config = format!(
        r#"client {{
  cloud {{ provider = "gce", endpoint = "http://{0}" }}
  artifact {{
    s3 "lent" {{
      environments = ["default"], buckets = ["bucket"], endpoint = "http://{0}"
      access_key_id = "A", secret_access_key = "hush-agent"
    }}
  }}
}}"#,
        files.address
    );
    let mut agent = Agent::setup().config(&config).start();
    let more = [
        block("constraint", &["attribute = \"${attr.platform.gce.zone}\"", "value = \"west\""]),
        files.artifact("s3://bucket/${attr.platform.gce.zone}", &[]),
    ];
    agent.run_job(&job("near", "batch", &shell_task("main", "cat local/west", &more.concat())));
    let alloc = agent.wait_for_alloc("near", "complete");
    assert_eq!(agent.alloc_file(&alloc, "alloc/logs/main.stdout.0"), "near\n");

    let source = "s3::@/bucket/missing?aws_access_key_id=A&aws_access_key_secret=hush-job&aws_access_token=hush-token";
    agent.run_job(&job("missing", "batch", &shell_task("main", "true", &files.artifact(source, &[]))));
    agent.assert_task_fails("missing", "/bucket/missing\": the server answered 404 Not Found");
    let shown = agent.task_events(&agent.only_alloc("missing"), "main") + &agent.process().output();
    assert!(!shown.contains("hush"), "{shown}");
}
