//! The rights that depend on more than the route.

use serde_json::{Value, json};

use super::{Guarded, ROOT, everything_in, job, text};

#[test]
fn a_body_cannot_name_what_its_token_may_not_touch() {
    let cluster = Guarded::server();
    cluster.put("/v1/environment/dev", &json!({}));
    let rules = format!(
        "{}\nhost_volume \"shared\" {{ policy = \"read\" }}\nnode_pool \"dev\" {{ policy = \"write\" }}",
        everything_in("dev")
    );
    let dev = cluster.token("dev", &rules);
    for path in ["/v1/jobs", "/v1/jobs?namespace=*", "/v1/job/a", "/v1/job/a/plan", "/v1/validate/job"] {
        cluster.denied(&dev, "PUT", path, &job("default", "a"), "in namespace \"default\"");
        cluster.ok(&dev, "PUT", path, &job("dev", "a"));
    }
    for method in ["PUT", "DELETE"] {
        let variable = |namespace| json!({"Namespace": namespace, "Items": {"k": "v"}});
        cluster.denied(&dev, method, "/v1/var/a", &variable("default"), "in namespace \"default\"");
        cluster.ok(&dev, method, "/v1/var/a", &variable("dev"));
    }
    cluster.denied(&dev, "PUT", "/v1/node/pools", &json!({"Name": "prod"}), "node pool \"prod\"");
    cluster.ok(&dev, "PUT", "/v1/node/pools", &json!({"Name": "dev"}));
    assert_eq!(cluster.get(&dev, "/v1/node/pools").as_array().unwrap().len(), 1);
    cluster.denied(&dev, "PUT", "/v1/environment/dev", &json!({"Quota": {"CPU": 0}}), "management");

    let mounting = |read_only| {
        let mut job = job("dev", "b");
        job["Job"]["TaskGroups"][0]["Volumes"] =
            json!({"v": {"Name": "v", "Type": "host", "Source": "shared", "ReadOnly": read_only}});
        job
    };
    cluster.put("/v1/jobs", &mounting(false));
    cluster.denied(&dev, "PUT", "/v1/jobs", &mounting(false), "mount-readwrite");
    cluster.ok(&dev, "PUT", "/v1/jobs", &mounting(true));
    cluster.denied(&dev, "PUT", "/v1/job/b/revert?namespace=dev", &json!({"JobVersion": 0}), "mount-readwrite");

    let stopper = cluster.token("stopper", "namespace \"dev\" { capabilities = [\"deregister-job\"] }");
    cluster.denied(&stopper, "DELETE", "/v1/job/b?namespace=dev&purge=true", &Value::Null, "purge-job");
    cluster.ok(&stopper, "DELETE", "/v1/job/b?namespace=dev", &Value::Null);
}

#[test]
fn a_backup_needs_its_capability_and_a_restore_a_management_token() {
    let (cluster, path) = (Guarded::server(), "/v1/operator/snapshot");
    let reader = cluster.token("reader", "operator { policy = \"read\" }");
    cluster.denied(&reader, "GET", path, &Value::Null, "snapshot-save");
    for (name, rule) in [("writer", "policy = \"write\""), ("saver", "capabilities = [\"snapshot-save\"]")] {
        let token = cluster.token(name, &format!("operator {{ {rule} }}"));
        assert_eq!(cluster.ask(&token, "GET", path, &Value::Null).0, 200, "{rule}");
        cluster.denied(&token, "PUT", path, &Value::Null, "management");
    }
}

#[test]
fn variables_are_shown_by_path_and_a_writer_cannot_read_them() {
    let cluster = Guarded::server();
    for path in ["app/db", "app/admin", "drop"] {
        cluster.put(&format!("/v1/var/{path}"), &json!({"Items": {"k": "swordfish"}}));
    }
    let token = cluster.token(
        "app",
        r#"namespace "default" {
  variables {
    path "app/*" { capabilities = ["read"] }
    path "app/admin" { capabilities = ["deny"] }
    path "drop" { capabilities = ["write"] }
  }
}"#,
    );
    let lock = text(&cluster.put("/v1/var/app/db?lock-acquire", &json!({}))["Lock"]["ID"]);
    let (listed, read) = (cluster.get(&token, "/v1/vars"), cluster.get(&token, "/v1/var/app/db"));
    assert_eq!((listed.as_array().unwrap().len(), &read["Items"]["k"]), (1, &json!("swordfish")));
    assert!(!format!("{listed}{read}").contains(&lock));
    assert_eq!(
        cluster.ok(&token, "PUT", "/v1/search", &json!({"Context": "vars"}))["Matches"]["vars"],
        json!(["app/db"])
    );
    for (method, path) in [("GET", "app/admin"), ("GET", "drop"), ("PUT", "app/db"), ("DELETE", "drop")] {
        cluster.denied(&token, method, &format!("/v1/var/{path}"), &json!({"Items": {"k": "v"}}), "this variable");
    }
    for (query, body, status) in [("cas=0", json!({"Items": {"k": "v"}}), 409), ("lock-acquire", json!({}), 200)] {
        let answer = cluster.ask(&token, "PUT", &format!("/v1/var/drop?{query}"), &body);
        assert!(answer.0 == status && !answer.1.contains("swordfish"), "{answer:?}");
    }
}

#[test]
fn a_token_sees_only_its_own_grounds_and_anonymous_has_its_policy() {
    let cluster = Guarded::server();
    let token = cluster.token("mine", "node { policy = \"read\" }");
    cluster.put("/v1/acl/policy/anonymous", &json!({"Rules": "namespace \"default\" { policy = \"read\" }"}));
    let role = cluster.put("/v1/acl/role", &json!({"Name": "guests", "Policies": [{"Name": "anonymous"}]}));
    let root = text(&cluster.get(ROOT, "/v1/acl/token/self")["AccessorID"]);
    for path in [
        "policy/other".into(),
        "role/name/guests".into(),
        format!("role/{}", text(&role["ID"])),
        format!("token/{root}"),
    ] {
        cluster.denied(&token, "GET", &format!("/v1/acl/{path}"), &Value::Null, "management");
    }
    assert_eq!(cluster.get(&token, "/v1/acl/policies").as_array().unwrap().len(), 1);
    assert_eq!(cluster.get(&token, "/v1/acl/roles"), json!([]));
    assert!(!cluster.get(ROOT, "/v1/acl/tokens").to_string().contains(&token));

    cluster.get("", "/v1/jobs");
    cluster.denied("wrong", "GET", "/v1/jobs", &Value::Null, "ACL token not found");
    cluster.denied(&token, "GET", "/v1/jobs", &Value::Null, "list-jobs");
    let accessor = cluster.get(&token, "/v1/acl/token/self")["AccessorID"].take();
    cluster.put("/v1/acl/token", &json!({"AccessorID": accessor, "Type": "client", "Roles": [{"Name": "guests"}]}));
    cluster.get(&token, "/v1/jobs");
    cluster.ok(ROOT, "DELETE", &format!("/v1/acl/role/{}", text(&role["ID"])), &Value::Null);
    cluster.denied(&token, "GET", "/v1/jobs", &Value::Null, "list-jobs");

    for (path, body, cause) in [
        ("policy/bad", json!({"Rules": "namespace \"a\" { policy = \"dney\" }"}), "did you mean"),
        ("token", json!({"Policies": ["mine"]}), "client or management"),
        ("token", json!({"Type": "management", "ExpirationTTL": "25h"}), "token_max_expiration_ttl"),
        ("token", json!({"AccessorID": accessor, "Type": "management", "ExpirationTTL": "1h"}), "cannot be changed"),
    ] {
        let answer = cluster.ask(ROOT, "PUT", &format!("/v1/acl/{path}"), &body);
        assert!(answer.0 == 400 && answer.1.contains(cause), "{answer:?}");
    }
}

#[test]
fn tokens_outlast_a_crash_and_bootstrap_works_again_only_from_the_servers_disk() {
    let mut cluster = Guarded::server();
    let token = cluster.token("nodes", "node { policy = \"read\" }");
    cluster.child.signal(tarpan_testkit::Signal::KILL);
    cluster.child.wait();
    for file in cluster.agent.data_dir().join("server").read_dir().unwrap() {
        let stored = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains(&token));
    }
    cluster.child = tarpan_testkit::ChildGuard::spawn(&mut cluster.agent.start_command());
    cluster.child.wait_for_output("is serving");
    cluster.get(&token, "/v1/nodes");

    let bootstrap = || cluster.ask("", "PUT", "/v1/acl/bootstrap", &Value::Null);
    let (status, refusal) = bootstrap();
    assert_eq!(status, 400);
    let index = refusal.strip_prefix("ACL bootstrap already done (reset index: ").unwrap().trim_end_matches(')');
    cluster.agent.scratch.write("data/server/acl-bootstrap-reset", format!("\u{feff}{index}\r\n"));
    assert_eq!([bootstrap().0, bootstrap().0], [200, 400]);
}
