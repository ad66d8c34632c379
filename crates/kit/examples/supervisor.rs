//! A worker for each tenant, each with a connection. One fails twice and is restarted with a new connection each time.

use std::time::Duration;

use tarpan_kit::{Backoff, BoxError, Exit, Resource, Supervisor, SupervisorOptions};
use tokio::sync::mpsc;

struct Connection {
    tenant: &'static str,
    number: u32,
}

impl Resource for Connection {
    async fn close(&self) -> Result<(), BoxError> {
        println!("{}: closed connection {}", self.tenant, self.number);
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
    let workers = Supervisor::with_options("tenants", SupervisorOptions::default().with_backoff(backoff));
    let (serving, mut started) = mpsc::unbounded_channel();

    for (tenant, failures) in [("blue", 0), ("red", 2)] {
        let (serving, mut number) = (serving.clone(), 0);
        let open = move || {
            number += 1;
            async move { Ok(Connection { tenant, number }) }
        };
        workers.start_with(tenant, open, move |connection, cancel| {
            let serving = serving.clone();
            async move {
                if connection.number <= failures {
                    return Err("the connection was reset".into());
                }
                serving.send(tenant)?;
                cancel.cancelled().await;
                Ok(Exit::Stopped)
            }
        })?;
    }

    assert_eq!([started.recv().await, started.recv().await], [Some("blue"), Some("red")]);
    for worker in workers.report() {
        println!("{}: {} after {} restarts", worker.key, worker.state, worker.restarts);
    }

    workers.shutdown().await?;
    println!("{:?}", workers.stats());
    assert_eq!(workers.stats().failed, 2);
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
