//! One suite, run on the embedded log and on etcd.

use futures_util::FutureExt;
use tarpan_state::{Refusal, Topic};
use tarpan_store::{Store, SubmitError, decode_state, encode_state};
use tarpan_testkit::{Etcd, needs};

use crate::{Running, etcd::Member, paths, put};

enum Backend {
    Disk(tempfile::TempDir),
    Etcd(Etcd),
}

impl Backend {
    /// Opens the store, uses it, and closes it.
    async fn with<T>(&self, work: impl AsyncFnOnce(&Store) -> T) -> T {
        match self {
            Self::Disk(directory) => {
                let running = Running::start(Store::open(directory.path()).unwrap()).await;
                let outcome = work(&running.store).await;
                running.stop().await;
                outcome
            }
            Self::Etcd(etcd) => {
                let member = Member::leader(crate::etcd::settings(etcd)).await;
                let outcome = work(&member.store).await;
                member.stop().await.unwrap();
                outcome
            }
        }
    }

    /// What a new process finds must be every row, and the index, that `work` left.
    async fn survives(&self, work: impl AsyncFnOnce(&Store)) {
        let left = self.with(async |store| (work(store).await, store.snapshot()).1).await;
        let found = self.with(async |store| store.snapshot()).await;
        assert_eq!(found.index(), left.index());
        assert!(found.rows().eq(left.rows()), "{:?} became {:?}", paths(&left), paths(&found));
    }
}

macro_rules! on_both {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn embedded() {
                $case(Backend::Disk(tempfile::tempdir().unwrap())).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn etcd() {
                needs!(Program("etcd"));
                $case(Backend::Etcd(Etcd::start())).await;
            }
        }
    )+};
}

on_both!(commands_commit_in_order, entries_of_any_size_and_number, a_restore_replaces_everything);

async fn commands_commit_in_order(backend: Backend) {
    let work = async |store: &Store| {
        let [a, b] = ["a", "b"].map(|path| store.watch([Topic::Variable("default".into(), path.into())]));
        let first = store.submit(put("a", 1)).await.unwrap().index;
        assert!(a.changed().now_or_never().is_some() && b.changed().now_or_never().is_none());

        let with_cas = |cas| {
            let mut command = put("a", 2);
            command.target.cas = Some(cas);
            command
        };
        let (won, lost) = (store.stage(with_cas(first)).await.unwrap(), store.stage(with_cas(first)).await.unwrap());
        assert!(matches!(lost.durable().await, Err(SubmitError::Refused(Refusal::VariableConflict(_)))));
        assert_eq!(won.durable().await.unwrap().index, first + 1);
        store.confirm().await.unwrap();
        assert_eq!(store.entries_after(first).entries.iter().map(|it| it.index).collect::<Vec<_>>(), [first + 1]);
    };
    backend.survives(work).await;
}

/// etcd takes 1.5 MiB in a request, and 128 operations in a transaction.
async fn entries_of_any_size_and_number(backend: Backend) {
    let work = async |store: &Store| {
        let mut staged = vec![store.stage(put("large", 5 << 20)).await.unwrap()];
        for n in 0..1000 {
            staged.push(store.stage(put(&format!("staged/{n}"), 100)).await.unwrap());
        }
        for command in staged {
            command.durable().await.unwrap();
        }
        for n in 0..150 {
            store.submit(put(&format!("alone/{n}"), 100)).await.unwrap();
        }
        assert_eq!(paths(&store.snapshot()).len(), 1151);
    };
    backend.survives(work).await;
}

async fn a_restore_replaces_everything(backend: Backend) {
    let work = async |store: &Store| {
        let index = store.submit(put("saved", 100_000)).await.unwrap().index;
        let bytes = encode_state(&store.snapshot()).unwrap();
        let last = store.submit(put("lost", 1)).await.unwrap().index;
        let (term, watch) = (store.term().await, store.watch([Topic::Variable("default".into(), "lost".into())]));

        assert_eq!(store.restore(decode_state(&bytes, index, "it").unwrap()).await.unwrap(), last + 1);
        assert_eq!(paths(&store.snapshot()), ["saved"]);
        assert!(term.is_cancelled() && !store.term().await.is_cancelled());
        assert!(watch.changed().now_or_never().is_some() && store.entries_after(last).missed);

        // That of a cluster that has come further.
        assert_eq!(store.restore(decode_state(&bytes, 500, "it").unwrap()).await.unwrap(), 502);
        assert_eq!(store.submit(put("after", 1)).await.unwrap().index, 503);
    };
    backend.survives(work).await;
}
