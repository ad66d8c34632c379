//! Where a job may run and where it would rather run.

use serde::{Deserialize, Serialize};

words!(Operator {
    Equal = "=",
    DoubleEqual = "==",
    Is = "is",
    NotEqual = "!=",
    Not = "not",
    Less = "<",
    LessOrEqual = "<=",
    Greater = ">",
    GreaterOrEqual = ">=",
    IsSet = "is_set",
    IsNotSet = "is_not_set",
    Regexp = "regexp",
    Version = "version",
    Semver = "semver",
    SetContains = "set_contains",
    SetContainsAll = "set_contains_all",
    SetContainsAny = "set_contains_any",
    DistinctHosts = "distinct_hosts",
    DistinctProperty = "distinct_property",
});

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Constraint {
    #[serde(rename = "LTarget")]
    pub left: String,
    #[serde(rename = "RTarget")]
    pub right: String,
    #[serde(rename = "Operand")]
    pub operator: Operator,
}

impl std::fmt::Display for Constraint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(format!("{} {} {}", self.left, self.operator, self.right).trim())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Affinity {
    #[serde(rename = "LTarget")]
    pub left: String,
    #[serde(rename = "RTarget")]
    pub right: String,
    #[serde(rename = "Operand")]
    pub operator: Operator,
    #[serde(rename = "Weight")]
    pub weight: i8,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Spread {
    pub attribute: String,
    pub weight: i8,
    pub spread_target: Vec<SpreadTarget>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SpreadTarget {
    pub value: String,
    pub percent: u8,
}
