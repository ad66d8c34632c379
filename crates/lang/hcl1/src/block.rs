//! Reads settings out of the tree.
//!
//! Invariant: once [`Block::finish`] has passed, every item of the block was asked for by name, so none is ignored.

use std::collections::BTreeMap;

use tarpan_text::error_chain;

use crate::SettingError;
use crate::tree::{Error, Item, Location, Value};

/// The items of a block. Blocks of one name, from one file or several, read as one in which later settings win.
/// Names match in any letter case. A setting that is `null` or `""` counts as not set.
#[derive(Debug)]
pub struct Block<'a> {
    path: String,
    items: Vec<&'a Item>,
    asked: Vec<&'static str>,
}

impl<'a> Block<'a> {
    /// The top level.
    pub fn new(items: impl IntoIterator<Item = &'a Item>) -> Block<'a> {
        Block { path: String::new(), items: items.into_iter().collect(), asked: Vec::new() }
    }

    /// The whole name of a setting of this block, such as `client.reserved.cpu`.
    pub fn path(&self, name: &str) -> String {
        format!("{}{name}", self.path)
    }

    /// An error about one item of this block. `problem` follows the setting's name.
    pub fn error(&self, item: &Item, problem: &str) -> Error {
        item.location.error(format!("`{}` {problem}", self.path(&item.name)))
    }

    /// Every item of this name that is set, in order.
    pub fn items(&mut self, name: &'static str) -> Vec<&'a Item> {
        self.asked.push(name);
        let is_set = |item: &Item| item.value != Value::Null && item.value.text() != Some("");
        self.items.iter().copied().filter(|item| item.name.eq_ignore_ascii_case(name) && is_set(item)).collect()
    }

    /// Where a setting was last set.
    pub fn location(&mut self, name: &'static str) -> Option<&'a Location> {
        self.items(name).pop().map(|item| &item.location)
    }

    /// Every value that a setting was given. The error of `read` follows the setting's name: "must be a number".
    pub fn all<T>(
        &mut self,
        name: &'static str,
        read: impl Fn(&str) -> Result<T, SettingError>,
    ) -> Result<Vec<T>, Error> {
        let items = self.items(name);
        let one = |item: &Item| {
            let text =
                item.value.text().ok_or_else(|| self.error(item, "must be a single value, not a list or a block"))?;
            read(text).map_err(|error| self.error(item, &error_chain(&error)))
        };
        items.into_iter().map(one).collect()
    }

    /// The last value that a setting was given.
    pub fn get<T>(
        &mut self,
        name: &'static str,
        read: impl Fn(&str) -> Result<T, SettingError>,
    ) -> Result<Option<T>, Error> {
        Ok(self.all(name, read)?.pop())
    }

    pub fn text(&mut self, name: &'static str) -> Result<Option<String>, Error> {
        self.get(name, |text| Ok(text.to_owned()))
    }

    /// The entries of every list of this name, joined. A single value counts as a list of one.
    pub fn list<T>(
        &mut self,
        name: &'static str,
        read: impl Fn(&str) -> Result<T, SettingError>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        for item in self.items(name) {
            let values = match &item.value {
                Value::List(values) => values.as_slice(),
                single => std::slice::from_ref(single),
            };
            for value in values {
                let text = value.text().ok_or_else(|| self.error(item, "must be a list of strings"))?;
                all.push(read(text).map_err(|error| self.error(item, &error_chain(&error)))?);
            }
        }
        Ok(all)
    }

    /// A block whose names are the user's own, such as `meta`.
    pub fn map(&mut self, name: &'static str) -> Result<BTreeMap<String, String>, Error> {
        let block = self.block(name)?;
        let entry = |item: &&Item| match item.value.text() {
            Some(text) => Ok((item.name.clone(), text.to_owned())),
            None => Err(block.error(item, "must be a string, a number or a bool")),
        };
        block.items.iter().map(entry).collect()
    }

    /// All blocks of this name as one. It is empty if there is none.
    pub fn block(&mut self, name: &'static str) -> Result<Block<'a>, Error> {
        let mut items = Vec::new();
        for item in self.items(name) {
            items.extend(self.open(item)?.items);
        }
        Ok(Block { path: self.path(name) + ".", items, asked: Vec::new() })
    }

    /// Each `name "label" { … }` by itself, in order. The item's name is the label.
    pub fn labelled(&mut self, name: &'static str) -> Result<Vec<(&'a Item, Block<'a>)>, Error> {
        let all = self.block(name)?;
        let unlabelled =
            |item: &Item| item.location.error(format!("`{}` needs a name: {name} \"NAME\" {{ … }}", self.path(name)));
        all.items.iter().map(|&label| Ok((label, all.open(label).map_err(|_| unlabelled(label))?))).collect()
    }

    /// The block that is the value of one item of this block.
    pub fn open(&self, item: &'a Item) -> Result<Block<'a>, Error> {
        let items = item.value.items().ok_or_else(|| self.error(item, "must be a block in braces"))?;
        // Every block inside holds a copy of the path, so a long label is truncated.
        Ok(Block { path: format!("{}{:.128}.", self.path, item.name), items, asked: Vec::new() })
    }

    /// The items that nothing has asked for.
    pub fn rest(&self) -> Vec<&'a Item> {
        let was_asked = |item: &Item| self.asked.iter().any(|name| item.name.eq_ignore_ascii_case(name));
        self.items.iter().copied().filter(|item| !was_asked(item)).collect()
    }

    /// The name that was asked for and that `name` probably meant.
    pub fn nearest_name(&self, name: &str) -> Option<&'static str> {
        tarpan_text::nearest(name, self.asked.iter().copied())
    }

    /// Refuses the first item that nothing has asked for.
    pub fn finish(self) -> Result<(), Error> {
        let Some(item) = self.rest().into_iter().next() else { return Ok(()) };
        let hint = self.nearest_name(&item.name).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
        Err(self.error(item, &format!("is not a known setting{hint}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse;

    #[test]
    fn a_long_label_is_not_copied_for_each_block_inside() {
        let items = parse("f", &format!("a \"{}\" {{ b x {{}} }}", "x".repeat(100_000))).unwrap();
        let (_, mut outer) = Block::new(&items).labelled("a").unwrap().remove(0);
        assert_eq!(outer.labelled("b").unwrap()[0].1.path(""), format!("a.{}.b.x.", "x".repeat(128)));
    }

    #[test]
    fn blocks_of_several_files_read_as_one() {
        let first = parse("a", r#"c { name = "x" pool = "p" servers = ["s1"] meta { k = 1, l = "" } }"#).unwrap();
        let second =
            parse("b", r#"{"c": [{"Name": "y", "pool": "", "servers": "s2", "meta": [{"k": true}]}]}"#).unwrap();
        let mut block = Block::new(first.iter().chain(&second)).block("c").unwrap();
        assert_eq!(block.text("name").unwrap().unwrap(), "y");
        assert_eq!(block.text("pool").unwrap().unwrap(), "p");
        assert_eq!(block.list("servers", |text| Ok(text.to_owned())).unwrap(), ["s1", "s2"]);
        assert_eq!(format!("{:?}", block.map("meta").unwrap()), r#"{"k": "true", "l": ""}"#);
        block.finish().unwrap();
    }

    #[test]
    fn what_nobody_asked_for_is_refused_with_a_hint() {
        let items = parse("f", "volume \"v\" {\n  pth = 1\n}").unwrap();
        let (label, mut volume) = Block::new(&items).labelled("volume").unwrap().remove(0);
        assert_eq!((label.name.as_str(), volume.text("path").unwrap()), ("v", None));
        assert_eq!(
            volume.finish().unwrap_err().to_string(),
            "f:2: `volume.v.pth` is not a known setting; did you mean `path`?"
        );
    }

    #[test]
    fn a_value_of_the_wrong_shape_is_refused() {
        let items = parse("f", "a = [1]\nb = 2\nc { path = 1 }").unwrap();
        let mut top = Block::new(&items);
        assert_eq!(top.text("a").unwrap_err().to_string(), "f:1: `a` must be a single value, not a list or a block");
        assert_eq!(top.block("b").unwrap_err().to_string(), "f:2: `b` must be a block in braces");
        assert_eq!(top.labelled("c").unwrap_err().to_string(), "f:3: `c` needs a name: c \"NAME\" { … }");
    }
}
