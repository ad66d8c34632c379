//! How a streamed list looks its rows up again, perhaps in a later state.

use std::sync::LazyLock;

use parking_lot::Mutex;
use serde_json::Value;
use tarpan_filter::Filter;
use tarpan_state::Snapshot;

pub(crate) struct RowLookup<T, K, R> {
    pub key: fn(&T) -> K,
    pub find: for<'s> fn(&'s Snapshot, &K) -> Option<&'s T>,
    /// The JSON form of a row that `?filter=` is evaluated against.
    pub record: R,
    /// The fields that `record` leaves out when they are empty.
    pub optional: &'static [&'static str],
}

impl<T, K, R: Fn(&Snapshot, &T, &Filter) -> serde_json::Result<Value>> RowLookup<T, K, R> {
    /// For keys whose rows passed `filter` in `first`. In another state a row must pass it again.
    pub fn items<S, F: Fn(&Snapshot, &T) -> Option<S>>(
        self,
        first: &Snapshot,
        filter: Option<String>,
        item: F,
    ) -> impl Fn(&Snapshot, &K) -> Option<S> + use<T, K, R, S, F> {
        let index = first.index();
        let filter = LazyLock::new(move || filter.and_then(|text| Filter::parse(&text).ok()).map(Mutex::new));
        move |state, key| {
            let row = (self.find)(state, key)?;
            let passes = |filter: &Mutex<Filter>| {
                let filter = filter.lock();
                let record = (self.record)(state, row, &filter);
                record.is_ok_and(|record| filter.matches(&record, self.optional).unwrap_or(false))
            };
            if state.index() == index || filter.as_ref().is_none_or(passes) { item(state, row) } else { None }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tarpan_model::environment::Environment;
    use tarpan_state::command::PutEnvironment;
    use tarpan_store::Store;

    use super::*;

    #[tokio::test]
    async fn a_row_that_no_longer_passes_the_filter_is_left_out() {
        let (store, writer) = Store::in_memory();
        tokio::spawn(writer.run(Default::default()));
        let put = async |name: &str, limit| {
            store.submit(PutEnvironment { max_state_mb: Some(limit), ..PutEnvironment::named(name) }).await.unwrap();
            store.snapshot()
        };
        put("a", 1).await;
        let (first, later) = (put("b", 1).await, put("b", 2).await);
        let lookup = RowLookup::<Arc<Environment>, String, _> {
            key: |row| row.name.to_string(),
            find: |state, name| state.environment(name),
            record: |state: &Snapshot, row: &Arc<Environment>, _: &Filter| {
                Ok(serde_json::json!({"Limit": state.state_size(&row.name).limit >> 20}))
            },
            optional: &[],
        };
        let items = lookup.items(&first, Some("Limit == 1".into()), |_, _| Some(()));
        let shown = |state: &Snapshot| ["a", "b"].map(|name| items(state, &name.into()).is_some());
        assert_eq!([shown(&first), shown(&later)], [[true, true], [true, false]]);
    }
}
