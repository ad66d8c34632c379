//! The answers that moto never gives, through the real SDK.

use aws_sdk_servicediscovery::config::Credentials;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tarpan_discovery::registry::CloudMapSettings;

use super::api::{ApiError, CloudMapApi, OperationState, Page};
use super::sdk::Sdk;

/// Answers by the id in the request.
async fn answer(body: String) -> (StatusCode, String) {
    let request: Value = serde_json::from_str(&body).unwrap();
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

#[tokio::test]
async fn errors_pages_and_operations_are_distinguished() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = Some(format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let settings = CloudMapSettings { region: Some("eu-west-1".into()), endpoint, ..CloudMapSettings::default() };
    let sdk = Sdk::new(settings, Some(Credentials::new("dummy", "dummy", None, None, "test")));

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
