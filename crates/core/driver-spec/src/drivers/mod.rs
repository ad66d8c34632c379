//! The list of drivers. Each has a file here, with its `SPEC`.

use serde::{Deserialize, Serialize};

use crate::DriverSpec;

macro_rules! drivers {
    ($($(#[$attribute:meta])* $kind:ident => $file:ident,)*) => {
        $(mod $file;)*

        /// The drivers that Tarpan has. It is stored and sent as the driver's name.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum DriverKind {
            $($(#[$attribute])* $kind,)*
        }

        impl DriverKind {
            pub const ALL: [Self; [$(stringify!($kind)),*].len()] = [$(Self::$kind),*];

            pub fn spec(self) -> &'static DriverSpec {
                match self {
                    $(Self::$kind => &$file::SPEC,)*
                }
            }
        }
    };
}

drivers! {
    #[default]
    RawExec => raw_exec,
    Exec => exec,
    Docker => docker,
}
