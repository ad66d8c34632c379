//! Nomad's settings that do nothing here: they are spell-checked like any other, and then warned of or refused.

use tarpan_hcl1::{Block, Error};

use crate::value::boolean;

/// What a block may hold.
pub(crate) enum Schema {
    /// Names separated by spaces, whose values are not checked.
    Keys(&'static str),
    /// Blocks of these names, which all hold the same.
    Blocks(&'static str, &'static [Schema]),
    /// The same, with a label each.
    Labelled(&'static str, &'static [Schema]),
}

impl Schema {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        let (Schema::Keys(names) | Schema::Blocks(names, _) | Schema::Labelled(names, _)) = *self;
        names.split_whitespace()
    }
}

/// Accepts these settings without a warning, and refuses misspellings inside them.
pub(crate) fn spell_check(block: &mut Block, shapes: &[Schema]) -> Result<(), Error> {
    let check_block = |mut inner: Block, shapes| spell_check(&mut inner, shapes).and_then(|()| inner.finish());
    for shape in shapes {
        for name in shape.names() {
            match shape {
                Schema::Keys(_) => drop(block.items(name)),
                Schema::Blocks(_, inner) => check_block(block.block(name)?, inner)?,
                Schema::Labelled(_, inner) => {
                    block.labelled(name)?.into_iter().try_for_each(|(_, one)| check_block(one, inner))?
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
    pub(crate) fn no_effect(&mut self, block: &mut Block, why: &str, shapes: &[Schema]) -> Result<(), Error> {
        for name in shapes.iter().flat_map(Schema::names) {
            self.0.extend(block.items(name).pop().map(|item| block.error(item, &format!("has no effect: {why}"))));
        }
        spell_check(block, shapes)
    }

    /// For booleans whose value is fixed in Tarpan: warns of each that is set to the other value.
    pub(crate) fn fixed_switch(
        &mut self,
        block: &mut Block,
        fixed_value: bool,
        why: &str,
        names: &'static str,
    ) -> Result<(), Error> {
        for name in names.split_whitespace() {
            if block.get(name, boolean)? == Some(!fixed_value) {
                self.no_effect(block, why, &[Schema::Keys(name)])?;
            }
        }
        Ok(())
    }
}

/// The message for a security setting that Tarpan does not implement.
pub(crate) fn unsupported_protection(missing: &str) -> String {
    format!("asks for {missing}, which Tarpan does not have; it does not start without a protection that was asked for")
}
