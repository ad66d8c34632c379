//! The store over real files, over a real etcd, and over a log whose syncs the test controls.

mod both;
mod disk;
mod etcd;
mod fixtures;
mod pipeline;

use tarpan_kit::CancellationToken;
use tarpan_model::{id::Namespace, keyring::Sealed};
use tarpan_state::{
    Snapshot,
    command::{Bootstrap, PutVariable, VariableTarget},
};
use tarpan_store::{Store, Writer};

struct Running {
    store: Store,
    cancel: CancellationToken,
    writer: tokio::task::JoinHandle<Result<(), tarpan_kit::BatchError>>,
}

impl Running {
    async fn start((store, writer): (Store, Writer)) -> Self {
        let cancel = CancellationToken::new();
        let writer = tokio::spawn(writer.run(cancel.clone()));
        store.submit(Bootstrap { scheduler: Default::default() }).await.unwrap();
        Self { store, cancel, writer }
    }

    async fn stop(self) {
        self.cancel.cancel();
        self.writer.await.unwrap().unwrap();
    }
}

fn put(path: &str, bytes: usize) -> PutVariable {
    PutVariable {
        target: VariableTarget { namespace: Namespace::DEFAULT.into(), path: path.into(), ..Default::default() },
        items: Sealed { data: vec![b'x'; bytes].into(), ..Default::default() },
    }
}

fn paths(view: &Snapshot) -> Vec<String> {
    view.all_variables().map(|variable| variable.path.to_string()).collect()
}
