//! Progress reports: a slow listener skips values without slowing the sender, and still sees the last one.

use std::time::Duration;

use tarpan_kit::{BoxError, Broadcaster};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let percent = Broadcaster::with_value(0);

    let listener = percent.listen();
    let display = tokio::spawn(async move {
        let mut last = None;
        while let Some(percent) = listener.recv().await {
            println!("{percent:3} %");
            last = Some(percent);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        last
    });

    for done in 1..=100 {
        tokio::time::sleep(Duration::from_millis(1)).await;
        percent.send(done)?;
    }

    percent.shutdown().await;
    assert_eq!(display.await?, Some(100));
    println!("{:?}", percent.stats());
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
