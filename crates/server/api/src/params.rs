//! The parameters of a request's query string.

use std::{fmt::Display, str::FromStr};

use tarpan_filter::parse_bool;

use crate::error::Error;

/// Each look-up scans all parameters.
const MAX_PARAMS: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(query: &str) -> Result<Self, Error> {
        let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().take(MAX_PARAMS + 1).collect();
        if pairs.len() > MAX_PARAMS {
            return Err(Error::invalid(format!("a query may have at most {MAX_PARAMS} parameters")));
        }
        Ok(Self(pairs))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// An empty value counts as none.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn required(&self, name: &str) -> Result<&str, Error> {
        self.text(name).ok_or_else(|| Error::invalid(format!("the parameter {name:?} is missing")))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Error> {
        let parse = |text: &str| text.parse().map_err(|error| Error::invalid(format!("Invalid {name}: {error}")));
        self.text(name).map(parse).transpose()
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>, Error> {
        let parse =
            |text| parse_bool(text).ok_or_else(|| Error::invalid(format!("Invalid {name}: write true or false")));
        self.text(name).map(parse).transpose()
    }

    /// Whether the parameter is present, with a value or without.
    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// Like [`Self::flag`], but the name alone means true, as in `?stale`.
    pub fn bare_flag(&self, name: &str) -> Result<bool, Error> {
        Ok(self.switch(name)?.unwrap_or(self.has(name)))
    }

    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        Ok(self.switch(name)?.unwrap_or(false))
    }
}
