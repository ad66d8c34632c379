//! Signs a GET request for S3, with AWS Signature Version 4.

use jiff::Timestamp;
use ring::{digest, hmac};
use tarpan_artifact_spec::AwsKeys;
use url::{Position, Url};

/// The headers to send. The URL's path and query must be encoded as the signature wants them, with the query sorted.
pub(super) fn sign(url: &Url, keys: &AwsKeys, region: &str, now: Timestamp) -> Vec<(&'static str, String)> {
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let mut headers = vec![
        ("host", url[Position::BeforeHost..Position::AfterPort].to_owned()),
        ("x-amz-content-sha256", sha256("")),
        ("x-amz-date", time.clone()),
    ];
    headers.extend(keys.token.clone().map(|token| ("x-amz-security-token", token)));
    let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
    let request = ["GET", url.path(), url.query().unwrap_or_default(), &lines, &names, &sha256("")].join("\n");

    let scope = [&time[..8], region, "s3", "aws4_request"];
    let key = scope.iter().fold(format!("AWS4{}", keys.secret).into_bytes(), |key, part| mac(&key, part));
    let scope = scope.join("/");
    let signature = hex::encode(mac(&key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", sha256(&request))));
    let id = &keys.id;
    let credential = format!("AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}");
    headers.push(("authorization", credential));
    headers
}

fn sha256(text: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
}

fn mac(key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
}
