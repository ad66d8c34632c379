//! Sources as job files write them.

use tarpan_model::Labels;
use tarpan_model::job::ArtifactMode;

use super::*;

fn labels(options: &[(&str, &str)]) -> Labels {
    options.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
}

fn download(text: &str) -> Download {
    match Source::parse(text, Labels::new(), ArtifactMode::Any) {
        Ok(Source::Download(download)) => *download,
        other => panic!("{text}: {other:?}"),
    }
}

fn describe(location: &Location) -> String {
    let object = match location {
        Location::Http(url) => return url.to_string(),
        Location::Bucket(object) => object,
    };
    let endpoint = match &object.endpoint {
        Endpoint::Unnamed => "-".to_owned(),
        Endpoint::Provider(url) => url.host_str().unwrap().to_owned(),
        Endpoint::Custom(url) => url.to_string(),
    };
    let service = match &object.service {
        Service::S3(options) => format!("s3 {}", options.region.as_deref().unwrap_or("-")),
        Service::Gcs => "gcs".to_owned(),
    };
    let version = object.version.as_ref().map(|version| format!(" #{version}")).unwrap_or_default();
    format!("{service} {endpoint} {} {}{version}", object.bucket, object.key)
}

#[test]
fn sources_are_read_as_job_files_write_them() {
    for (text, options, expected) in [
        (
            "https://h.test/a.tgz//bin?sig=a%2Fb+c&archive=True",
            &[][..],
            r#"https://h.test/a.tgz?sig=a%2Fb+c true Some("bin")"#,
        ),
        ("http://[::1]:80/a.zip", &[("archive", "False"), ("v", "1 2")], "http://[::1]/a.zip?v=1+2 false None"),
        ("HTTPS://h.test/a.zip?archive=f#top", &[], "https://h.test/a.zip false None"),
        ("https://h.test/get", &[("archive", "tar.xz")], "https://h.test/get true None"),
        ("https://b.s3.amazonaws.com/a", &[], "https://b.s3.amazonaws.com/a false None"),
        ("git::https://h.test/r.git//docs?ref=v1", &[], r#"git https://h.test/r.git Some("v1") Some("docs")"#),
        ("github.com/o/r/a/b", &[("ref", "main")], r#"git https://github.com/o/r.git Some("main") Some("a/b")"#),
        ("git@h.test:o/r.git//a", &[], r#"git git@h.test:o/r.git None Some("a")"#),
        ("ssh://git@h.test/r", &[], "git ssh://git@h.test/r None None"),
    ] {
        let found = match Source::parse(text, labels(options), ArtifactMode::Any).unwrap() {
            Source::Download(one) => format!("{} {} {:?}", describe(&one.location), one.format.is_some(), one.subdir),
            Source::Git(one) => format!("git {} {:?} {:?}", one.address, one.reference, one.subdir),
        };
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn every_form_of_a_buckets_address_is_read() {
    for (text, expected) in [
        ("s3::https://s3.amazonaws.com/b/k", "s3 - s3.amazonaws.com b k"),
        ("s3::https://s3-eu-west-1.amazonaws.com/b/k", "s3 eu-west-1 s3-eu-west-1.amazonaws.com b k"),
        ("s3::https://b.s3-eu-west-1.amazonaws.com/k", "s3 eu-west-1 s3-eu-west-1.amazonaws.com b k"),
        ("s3://b.s3-us-west-2.amazonaws.com/k", "s3 us-west-2 s3-us-west-2.amazonaws.com b k"),
        ("s3.amazonaws.com/b/d/k?version=v1", "s3 - s3.amazonaws.com b d/k #v1"),
        ("b.s3.amazonaws.com/a%20b?region=eu-north-1", "s3 eu-north-1 s3.amazonaws.com b a b"),
        ("a.s3.b.s3.eu-west-1.amazonaws.com/k", "s3 eu-west-1 s3.eu-west-1.amazonaws.com a.s3.b k"),
        ("s3-1.s3.amazonaws.com/k", "s3 - s3.amazonaws.com s3-1 k"),
        ("b.s3.dualstack.eu-west-1.amazonaws.com/k", "s3 eu-west-1 s3.dualstack.eu-west-1.amazonaws.com b k"),
        ("b.s3.cn-north-1.amazonaws.com.cn/k", "s3 cn-north-1 s3.cn-north-1.amazonaws.com.cn b k"),
        ("s3://my.bucket/d/", "s3 - - my.bucket d/"),
        ("s3://h.test:9000/b/k", "s3 - https://h.test:9000/ b k"),
        ("s3::http://127.0.0.1:9000/b/k?region=us-east-2", "s3 us-east-2 http://127.0.0.1:9000/ b k"),
        ("s3::https://s3.amazonaws.com.h.test/b/k", "s3 - https://s3.amazonaws.com.h.test/ b k"),
        ("s3::https://s3.compute-1.elb.amazonaws.com/b/k", "s3 - https://s3.compute-1.elb.amazonaws.com/ b k"),
        ("gcs::https://www.googleapis.com/storage/v1/b", "gcs www.googleapis.com b "),
        ("gcs::https://www.googleapis.com/storage/v1/b/d/k.zip#17", "gcs www.googleapis.com b d/k.zip #17"),
        ("www.googleapis.com/storage/v1/b/k", "gcs www.googleapis.com b k"),
        ("gs://b/d/k", "gcs - b d/k"),
        ("gcs::http://127.0.0.1:4443/storage/v1/b/k", "gcs http://127.0.0.1:4443/ b k"),
    ] {
        assert_eq!(describe(&download(text).location), expected, "{text}");
    }
}

#[test]
fn what_cannot_be_fetched_is_refused_with_its_cause() {
    for (text, expected) in [
        ("git::https://h.test/r?ref=--upload-pack=x", "start with a dash"),
        ("git::https://h.test/r?checksum=00", "not checksum"),
        ("git::/srv/repository", "is not an http"),
        ("git::file:///srv/repository", "is not an http"),
        ("git::ext::sh -c id", "is not an http"),
        ("file:///etc/passwd", "file artifacts"),
        ("http::file:///etc/passwd", "file artifacts"),
        ("hg::https://h.test/r", "hg artifacts"),
        ("https://h.test/a?archive=rar", "no kind of archive"),
        ("https://h.test/a?checksum=crc32:00", "starts with md5:"),
        ("https://h.test/a?checksum=sha1:00", "has 40 hexadecimal digits"),
        ("https://h.test/a?checksum=file:file:///etc/passwd", "file artifacts"),
        ("https://h.test/a?filename=../a", "no plain file name"),
        ("https://h.test/a//b", "has a //subdirectory"),
        ("s3://b/k?aws_access_key_id=A", "needs both"),
        ("s3://b/k?aws_secret_access_key=SECRET", "not aws_secret_access_key"),
        ("s3://b/k?region=h.test/", "not the name of a region"),
        ("s3://b/%2e%2e/other/k", "cannot have . or .."),
        ("s3://b/k?checksum=file:../other/k", "cannot have . or .."),
        ("s3::https://h.test/../k", "names no bucket"),
        ("s3::https://A:SECRET@h.test/b/k", "no user or password"),
        ("s3://b/d/?version=1", "a directory of a bucket takes no"),
        ("gcs::https://www.googleapis.com/b/k", "/storage/v1/BUCKET/OBJECT"),
        ("gs://b/k#latest", "number of a generation"),
    ] {
        let why = Source::parse(text, Labels::new(), ArtifactMode::Any).unwrap_err().to_string();
        assert!(why.contains(expected) && !why.contains("SECRET"), "{text}: {why}");
    }
}

#[test]
fn a_variable_defers_only_what_it_could_change() {
    let check = |text, options| Source::check(text, &labels(options), ArtifactMode::Any).is_ok();
    assert!(check("${meta.url}", &[("checksum", "${meta.sum}")]) && check("http://${meta.host}:${meta.port}/a", &[]));
    assert!(check("s3://b/k", &[("aws_access_key_id", "A"), ("aws_access_key_secret", "${meta.key}")]));
    assert!(!check("hg::${meta.url}", &[]) && !check("${meta.url}", &[("checksum", "md5:zz")]));
    assert!(!check("${meta.url}", &[("archive", "rar")]));
}

#[test]
fn a_list_of_checksums_has_the_keys_of_its_own_endpoint_only() {
    let keys_of_list = |list: &str| {
        let source =
            format!("s3::http://h.test/b/d/k?aws_access_key_id=A&aws_access_key_secret=a+b&checksum=file:{list}");
        let Some(Checksum::Listed(Location::Bucket(object))) = download(&source).checksum else { panic!("{list}") };
        let Service::S3(options) = object.service else { panic!("{list}") };
        format!("{} {:?}", object.key, options.keys.map(|keys| keys.secret))
    };
    assert_eq!(keys_of_list("SUMS"), r#"d/SUMS Some("a+b")"#);
    assert_eq!(keys_of_list("s3::http://h.test/b/SUMS"), r#"SUMS Some("a+b")"#);
    assert_eq!(keys_of_list("s3::http://other.test/b/SUMS"), "SUMS None");
}

#[test]
fn a_files_sum_is_found_in_each_kind_of_list() {
    let (sum, other) = ("ab".repeat(16), "cd".repeat(16));
    for list in [
        format!("# sums\n{other}  a\r\n{sum}  ./dist/a (1)\r\n"),
        format!("{sum} *a (1)"),
        format!("MD5 (a) = {other}\nMD5 (a (1)) = {sum}"),
        format!("\n{sum}\n"),
    ] {
        assert_eq!(Digest::from_list(&list, "a (1)").unwrap().bytes, [0xab; 16], "{list}");
    }
    assert_eq!(Digest::from_list(&format!("{sum}  b"), "a"), None);
}

#[test]
fn events_show_no_password_or_signature() {
    assert_eq!(redacted("git::https://me:p@ss@h.test/a@b?token=1"), "git::https://h.test/a@b");
    assert_eq!(redacted("b.s3.amazonaws.com/k?aws_access_key_secret=x"), "b.s3.amazonaws.com/k");
}
