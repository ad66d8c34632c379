//! Nomad's settings that do nothing here: they are spell-checked like any other, and then warned of or refused.

use tarpan_hcl1::{Block, Error};

use crate::value::boolean;

/// What a block may hold.
pub(crate) enum Shape {
    /// Names, parted by blanks, whose values are not looked into.
    Keys(&'static str),
    /// Blocks of these names, which all hold the same.
    Blocks(&'static str, &'static [Shape]),
    /// The same, with a label each.
    Labelled(&'static str, &'static [Shape]),
}

impl Shape {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        let (Shape::Keys(names) | Shape::Blocks(names, _) | Shape::Labelled(names, _)) = *self;
        names.split_whitespace()
    }
}

/// Accepts these settings without a word, and refuses misspellings inside them.
pub(crate) fn spell_check(block: &mut Block, shapes: &[Shape]) -> Result<(), Error> {
    let whole = |mut inner: Block, shapes| spell_check(&mut inner, shapes).and_then(|()| inner.finish());
    for shape in shapes {
        for name in shape.names() {
            match shape {
                Shape::Keys(_) => drop(block.items(name)),
                Shape::Blocks(_, inner) => whole(block.block(name)?, inner)?,
                Shape::Labelled(_, inner) => {
                    block.labelled(name)?.into_iter().try_for_each(|(_, one)| whole(one, inner))?
                }
            }
        }
    }
    Ok(())
}

#[derive(Default)]
pub(crate) struct Warnings(pub Vec<Error>);

impl Warnings {
    /// Warns once of each of these settings that is set.
    pub(crate) fn no_effect(&mut self, block: &mut Block, why: &str, shapes: &[Shape]) -> Result<(), Error> {
        for name in shapes.iter().flat_map(Shape::names) {
            self.0.extend(block.items(name).pop().map(|item| block.error(item, &format!("has no effect: {why}"))));
        }
        spell_check(block, shapes)
    }

    /// For switches that are always in one position here: warns of each that asks for the other.
    pub(crate) fn always(
        &mut self,
        block: &mut Block,
        position: bool,
        why: &str,
        names: &'static str,
    ) -> Result<(), Error> {
        for name in names.split_whitespace() {
            if block.get(name, boolean)? == Some(!position) {
                self.no_effect(block, why, &[Shape::Keys(name)])?;
            }
        }
        Ok(())
    }
}

/// The reason for which a setting that protects is refused.
pub(crate) fn unprotected(missing: &str) -> String {
    format!("asks for {missing}, which Tarpan does not have; it does not start without a protection that was asked for")
}
