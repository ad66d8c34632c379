//! The answers that moto never gives, through the real SDK.

use aws_sdk_servicediscovery::config::Credentials;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tarpan_discovery::registry::CloudMapSettings;

use super::api::{ApiError, CloudMapApi, NamespaceInfo, OperationState, Page, Records};
use super::sdk::Sdk;

/// Answers by the id in the request.
async fn answer(body: String) -> (StatusCode, String) {
    let request: Value = serde_json::from_str(&body).unwrap();
    if request["Name"].is_string() {
        let service = json!({"Id": "new", "Name": request["Name"], "DnsConfig": request["DnsConfig"]});
        return (StatusCode::OK, json!({"Service": service}).to_string());
    }
    let id = ["ServiceId", "OperationId"].iter().find_map(|field| request[field].as_str()).unwrap();
    let (status, answer) = match id {
        "busy" => {
            (400, json!({"__type": "com.amazonaws.servicediscovery#DuplicateRequest", "DuplicateOperationId": "op"}))
        }
        "broken" => (503, json!({})),
        "paged" => {
            (200, json!({"Instances": [], "NextToken": format!("after {}", request["NextToken"].as_str().unwrap())}))
        }
        "SUBMITTED" | "PENDING" | "FAIL" => {
            (200, json!({"Operation": {"Status": id, "ErrorCode": "ACCESS_DENIED", "ErrorMessage": "no"}}))
        }
        name => (400, json!({"__type": name, "Message": "why"})),
    };
    (StatusCode::from_u16(status).unwrap(), answer.to_string())
}

/// Returns its URL.
async fn serve() -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    url
}

fn sdk(endpoint: String) -> Sdk {
    let (region, endpoint) = (Some("eu-west-1".into()), Some(endpoint));
    let settings = CloudMapSettings { region, endpoint, ..CloudMapSettings::default() };
    Sdk::new(settings, Some(Credentials::new("dummy", "dummy", None, None, "test")))
}

#[tokio::test]
async fn a_service_is_created_with_the_records_that_are_asked_for() {
    let (sdk, none) = (sdk(serve().await), Records::default());
    for (has_dns, address, address_records, expected) in [
        (true, "10.0.0.1", false, Records { srv: true, ..none }),
        (true, "10.0.0.1", true, Records { srv: true, a: true, ..none }),
        (true, "fd00::1", true, Records { srv: true, aaaa: true, ..none }),
        (false, "10.0.0.1", true, none),
    ] {
        let namespace = NamespaceInfo { id: "ns".into(), name: "ns".into(), has_dns };
        let created = sdk.create_service(&namespace, "web", Records::for_new(&namespace, address, address_records));
        assert_eq!(created.await.unwrap().records, expected);
    }
}

/// It runs itself again in a process that has the variables. Nothing listens at that one's endpoint.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_proxy_variables_are_honoured() {
    if let Ok(endpoint) = std::env::var("ENDPOINT_BEHIND_PROXY") {
        assert_eq!(sdk(endpoint).operation("PENDING").await, Ok(OperationState::Pending));
        return;
    }
    let (proxy, endpoint) = (serve().await, format!("http://127.0.0.1:{}", tarpan_testkit::free_port()));
    let run = |no_proxy: &str| {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        test.args(["--exact", "sdk_tests::the_proxy_variables_are_honoured"]).env_clear();
        test.env("AWS_EC2_METADATA_DISABLED", "true").env("ENDPOINT_BEHIND_PROXY", &endpoint);
        tarpan_testkit::run(test.env("HTTP_PROXY", &proxy).env("NO_PROXY", no_proxy))
    };
    assert!(run("").success().contains("1 passed"));
    run("127.0.0.1").exits(101);
}

#[tokio::test]
async fn errors_pages_and_operations_are_distinguished() {
    let sdk = sdk(serve().await);
    for (service, error) in [
        ("busy", ApiError::Duplicate(Some("op".into()))),
        ("broken", ApiError::OutcomeUnknown("HTTP 503".into())),
        ("InstanceNotFound", ApiError::InstanceNotFound),
        ("ServiceNotFound", ApiError::ServiceNotFound),
        ("RequestLimitExceeded", ApiError::Throttled("RequestLimitExceeded: why".into())),
        ("ThrottlingException", ApiError::Throttled("ThrottlingException: why".into())),
        ("InvalidInput", ApiError::Refused("InvalidInput: why".into())),
    ] {
        assert_eq!(sdk.deregister(service, "id").await, Err(error));
    }
    let empty = Page { items: Vec::new(), next: Some("after this".into()) };
    assert_eq!(sdk.instances("paged", Some("this".into())).await, Ok(empty));
    assert_eq!(sdk.operation("SUBMITTED").await, Ok(OperationState::Pending));
    assert_eq!(sdk.operation("PENDING").await, Ok(OperationState::Pending));
    assert_eq!(sdk.operation("FAIL").await, Ok(OperationState::Failed("ACCESS_DENIED: no".into())));
}
