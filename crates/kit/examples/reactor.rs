//! Keeps DNS records at their desired address. Of three requests for one name, only the newest is applied.

use std::time::Duration;

use tarpan_kit::{BoxError, CancellationToken, Outcome, Reactor, ReactorOptions};

async fn update_record(name: &str, address: &str, superseded: CancellationToken) -> Result<(), &'static str> {
    // A slow call, which is abandoned when a newer request for this name arrives.
    let call = tokio::time::sleep(Duration::from_millis(20));
    superseded.run_until_cancelled(call).await.ok_or("superseded")?;
    println!("{name} points to {address}");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let records = Reactor::with_options(ReactorOptions::default().with_concurrency(4), update_record);

    let running = records.submit("web", "192.0.2.1");
    tokio::task::yield_now().await;
    let never_started = records.submit("web", "192.0.2.2");
    let newest = records.submit("web", "192.0.2.3");
    let other = records.submit("db", "192.0.2.4");

    assert_eq!([running.await, never_started.await], [Outcome::Superseded, Outcome::Superseded]);
    assert_eq!([newest.await, other.await], [Outcome::Done(()), Outcome::Done(())]);

    records.shutdown().await;
    println!("{:?}", records.stats());
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
