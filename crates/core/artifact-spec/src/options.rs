//! An artifact's options, from its `options` block and from the query of its source.

use tarpan_model::Labels;
use url::Url;

use crate::SourceError;

/// The query's pairs stay as they were written, since a signed URL breaks if it is re-encoded.
pub(crate) struct Options<'a> {
    query: Vec<&'a str>,
    given: Labels,
}

impl<'a> Options<'a> {
    pub fn new(query: &'a str, given: Labels) -> Self {
        Self { query: query.split('&').filter(|pair| !pair.is_empty()).collect(), given }
    }

    /// The block wins over the query. An empty value counts as none.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let found =
            self.query.iter().position(|pair| pair.split('=').next() == Some(name)).map(|at| self.query.remove(at));
        let in_query = found
            .and_then(|pair| url::form_urlencoded::parse(pair.as_bytes()).next())
            .map(|(_, value)| value.into_owned());
        self.given.remove(name).or(in_query).filter(|value| !value.is_empty())
    }

    /// For a value with no spaces, in which the query's decoding has turned each plus into one.
    pub fn take_base64(&mut self, name: &str) -> Option<String> {
        let is_in_block = self.given.contains_key(name);
        self.take(name).map(|value| if is_in_block { value.trim().to_owned() } else { value.replace(' ', "+") })
    }

    /// Refuses an option that nobody took.
    pub fn finish(self, getter: &'static str, known: &'static str) -> Result<(), SourceError> {
        let in_query = self.query.iter().filter_map(|pair| pair.split('=').next());
        match in_query.chain(self.given.keys().map(String::as_str)).next() {
            Some(name) => Err(SourceError::UnknownOption { getter, known, name: name.to_owned() }),
            None => Ok(()),
        }
    }

    /// Makes the options that nobody took the URL's query.
    pub fn pass_on(self, url: &mut Url) {
        url.set_query(Some(self.query.join("&")).filter(|query| !query.is_empty()).as_deref());
        if !self.given.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.given);
        }
    }
}
