//! What the log holds. The names of the fields are part of the stored format.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tarpan_model::{Index, time::Timestamp};

use crate::{Change, Effect};

/// All that one command changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub index: Index,
    pub time: Timestamp,
    /// The command's [`crate::Command::CAUSE`].
    pub cause: Cow<'static, str>,
    pub changes: Vec<Change>,
    /// Not stored. For an entry that is read back, [`crate::Touched::take_effects`] gives them after its replay.
    #[serde(skip)]
    pub effects: Vec<Effect>,
}
