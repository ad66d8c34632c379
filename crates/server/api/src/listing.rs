//! What all lists share: namespaces, order, `filter` and pages.
//!
//! Invariant: a record of a namespace is shown only if [`NamespaceScope::contains`] it.

use std::{fmt, sync::Arc};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;
use tarpan_acl::Acl;
use tarpan_filter::Filter;
use tarpan_model::{Index, id::Namespace};
use tarpan_state::Snapshot;
use uuid::Uuid;

use crate::{
    Capability,
    error::{Error, Result},
    reply::{Content, Reply},
    request::Request,
    row_lookup::RowLookup,
    size_limit,
    streamed_array::StreamedArray,
};

/// Escaped in a page token, along with all that is not ASCII, so that a header can carry any name.
const UNSAFE: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// The namespaces that an answer may include: those that were requested, and where the caller has the capability.
#[derive(Clone)]
pub(crate) struct NamespaceScope {
    only: Option<Namespace>,
    acl: Arc<Acl>,
    capability: Capability,
}

impl NamespaceScope {
    /// For a list that `?namespace=` does not narrow, such as the allocations of a node.
    pub fn all(request: &Request) -> Self {
        Self { only: None, acl: request.acl().clone(), capability: request.access.capability() }
    }

    pub fn of(request: &Request) -> Self {
        Self { only: Some(request.namespace()).filter(|namespace| *namespace != "*"), ..Self::all(request) }
    }

    /// Requires this capability instead of the route's own.
    pub fn with_capability(self, capability: Capability) -> Self {
        Self { capability, ..self }
    }

    pub fn single(&self) -> Option<&Namespace> {
        self.only.as_ref()
    }

    pub fn contains(&self, namespace: &Namespace) -> bool {
        self.only.as_ref().is_none_or(|only| only == namespace) && self.capability.is_held(&self.acl, namespace, "")
    }

    /// True if the caller may see none of the requested namespaces.
    pub fn is_empty(&self) -> bool {
        !self.only.as_ref().map_or_else(|| self.capability.may_be_held(&self.acl), |only| self.contains(only))
    }

    /// The namespaces in scope that exist, sorted by name.
    pub fn namespaces<'a>(&self, state: &'a Snapshot) -> Vec<&'a Namespace> {
        match &self.only {
            Some(only) => {
                state.environment(only).map(|it| &it.name).filter(|name| self.contains(name)).into_iter().collect()
            }
            None => state.environments().map(|it| &it.name).filter(|name| self.contains(name)).collect(),
        }
    }
}

pub(crate) trait ListRow {
    /// `None` for what belongs to the whole cluster.
    fn namespace(&self) -> Option<&Namespace>;
    fn position(&self) -> PagePosition<'_>;
}

/// Where a record stands in its list. As text it is the token of the page that starts there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PagePosition<'a> {
    Created(Index, u128),
    Id(u128),
    Name(&'a str),
    /// A namespace, which has no dot, and a name in it.
    Within(&'a str, &'a str),
}

impl PagePosition<'_> {
    /// Reads a token as a position of the same kind as this one.
    fn read<'t>(&self, token: &'t str) -> Option<PagePosition<'t>> {
        let id = |text| Uuid::try_parse(text).ok().map(|id| id.as_u128());
        Some(match (self, token.split_once('.')) {
            (Self::Created(..), Some((index, rest))) => PagePosition::Created(index.parse().ok()?, id(rest)?),
            (Self::Within(..), Some((namespace, name))) => PagePosition::Within(namespace, name),
            (Self::Created(..) | Self::Within(..), None) => return None,
            (Self::Id(_), _) => PagePosition::Id(id(token)?),
            (Self::Name(_), _) => PagePosition::Name(token),
        })
    }
}

impl fmt::Display for PagePosition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Created(index, id) => write!(f, "{index}.{}", Uuid::from_u128(id)),
            Self::Id(id) => Uuid::from_u128(id).fmt(f),
            Self::Name(name) => f.write_str(name),
            Self::Within(namespace, name) => write!(f, "{namespace}.{name}"),
        }
    }
}

/// The records of one list that the caller may see.
pub(crate) struct Listing<'a, T> {
    request: &'a Request,
    rows: Vec<(PagePosition<'a>, &'a T)>,
}

/// The JSON form of a record that `?filter=` is evaluated against.
pub(crate) struct FilterRecord<'a, T> {
    pub record: &'a dyn Fn(&T, &Filter) -> serde_json::Result<Value>,
    /// The fields that it leaves out when they are empty.
    pub optional: &'static [&'static str],
}

impl<'a, T: ListRow> Listing<'a, T> {
    pub fn new(request: &'a Request, scope: &NamespaceScope, rows: impl Iterator<Item = &'a T>) -> Self {
        let rows = rows.take_while(|_| request.is_wanted());
        let visible = rows.filter(|row| row.namespace().is_none_or(|namespace| scope.contains(namespace)));
        Self { request, rows: visible.map(|row| (row.position(), row)).collect() }
    }

    /// One page, with `?filter=` evaluated against the items as they are shown.
    pub fn show<S: Serialize + serde::de::DeserializeOwned>(self, item: &dyn Fn(&T) -> S) -> Result<Reply> {
        let record = |row: &T, _: &Filter| serde_json::to_value(item(row));
        self.show_filtered(item, &FilterRecord { record: &record, optional: tarpan_wire::field_names::<S>() })
    }

    pub fn show_filtered<S: Serialize>(
        self,
        item: &dyn Fn(&T) -> S,
        filter_record: &FilterRecord<'_, T>,
    ) -> Result<Reply> {
        let request = self.request;
        let (rows, next_token) = self.page(filter_record)?;
        let json = size_limit::json_array(rows.into_iter().take_while(|_| request.is_wanted()).map(item))?;
        Ok(Reply { content: Content::Json(json), next_token, ..Reply::default() })
    }

    /// Like [`Self::show`], but streamed through [`Self::show_streamed`].
    pub fn show_many<K: Send + Sync + 'static, S: Serialize + serde::de::DeserializeOwned + 'static>(
        self,
        state: &Snapshot,
        key: fn(&T) -> K,
        find: for<'s> fn(&'s Snapshot, &K) -> Option<&'s T>,
        item: fn(&T) -> S,
    ) -> Result<Reply>
    where
        T: 'static,
    {
        let record = move |_: &Snapshot, row: &T, _: &Filter| serde_json::to_value(item(row));
        let rows = RowLookup { key, find, record, optional: tarpan_wire::field_names::<S>() };
        self.show_streamed(state, rows, move |_, row| Some(item(row)))
    }

    /// For a list that may be huge: its JSON is generated as fast as the caller reads it, and is never held whole.
    pub fn show_streamed<K: Send + Sync + 'static, S: Serialize + 'static>(
        self,
        state: &Snapshot,
        lookup: RowLookup<T, K, impl Fn(&Snapshot, &T, &Filter) -> serde_json::Result<Value> + Send + Sync + 'static>,
        item: impl Fn(&Snapshot, &T) -> Option<S> + Send + Sync + 'static,
    ) -> Result<Reply>
    where
        T: 'static,
    {
        let (store, filter) = (self.request.store()?, self.request.params.text("filter").map(str::to_owned));
        let record = |row: &T, filter: &Filter| (lookup.record)(state, row, filter);
        let (rows, next_token) = self.page(&FilterRecord { record: &record, optional: lookup.optional })?;
        let keys = rows.into_iter().map(lookup.key).collect();
        let array = StreamedArray::of(store, state, keys, lookup.items(state, filter, item));
        Ok(Reply { next_token, ..Reply::streamed(array)? })
    }

    /// The rows of one page, and the token of the next page.
    fn page(self, filter_record: &FilterRecord<'_, T>) -> Result<(Vec<&'a T>, Option<String>)> {
        let per_page = self.request.params.parsed("per_page")?.filter(|count| *count > 0).unwrap_or(usize::MAX);
        let text = self.request.params.text("filter");
        let mut rows = self.select(text, filter_record, per_page.saturating_add(1))?;
        let next_token =
            rows.get(per_page).map(|row| utf8_percent_encode(&row.position().to_string(), UNSAFE).to_string());
        rows.truncate(per_page);
        Ok((rows, next_token))
    }

    /// The first `most` records from `?next_token=` on that pass the filter, in order.
    pub fn select(
        mut self,
        filter: Option<&str>,
        filter_record: &FilterRecord<'_, T>,
        most: usize,
    ) -> Result<Vec<&'a T>> {
        let filter = filter.map(Filter::parse).transpose()?;
        let reverse = self.request.params.flag("reverse")?;
        let order = |a: &PagePosition<'_>, b: &PagePosition<'_>| if reverse { b.cmp(a) } else { a.cmp(b) };
        if let (Some(token), Some((kind, _))) = (self.request.params.text("next_token"), self.rows.first()) {
            let token = percent_decode_str(token).decode_utf8_lossy();
            let start =
                kind.read(&token).ok_or_else(|| Error::invalid("Invalid next_token: this list did not give it"))?;
            self.rows.retain(|(position, _)| order(position, &start).is_ge());
        }
        if filter.is_none() && most < self.rows.len() {
            self.rows.select_nth_unstable_by(most, |a, b| order(&a.0, &b.0));
            self.rows.truncate(most);
        }
        self.rows.sort_unstable_by(|a, b| order(&a.0, &b.0));

        let mut selected = Vec::new();
        for (_, row) in self.rows {
            if selected.len() == most {
                break;
            }
            self.request.ensure_wanted()?;
            match &filter {
                Some(filter) if !filter.matches(&(filter_record.record)(row, filter)?, filter_record.optional)? => {}
                _ => selected.push(row),
            }
        }
        Ok(selected)
    }
}
