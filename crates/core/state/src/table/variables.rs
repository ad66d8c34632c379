//! Variables by namespace and path.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    id::{Namespace, VariablePath},
    variable::Variable,
};

use super::{EnvironmentRows, Erasure, Events, RowOwner, TableSpec};
use crate::{Change, Snapshot, Table, Topic, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct Variables {
    rows: OrdMap<(Namespace, VariablePath), Arc<Variable>>,
}

impl TableSpec for Variables {
    type Key = (Namespace, VariablePath);
    type Row = Arc<Variable>;

    const OWNER: RowOwner<Self> = RowOwner::Environment(EnvironmentRows {
        environment: |row| &row.namespace,
        get: |view, key| view.tables.variables.rows.get(key).cloned(),
        erasure: Erasure::By(|view, environment, most| {
            view.variables(environment, "").map(|row| Change::DeleteVariable(Self::key(row))).take(most).collect()
        }),
        topics: &[Table::Variables],
        written_by_failed_plans: false,
        shared_with_other_rows: false,
    });
    const EVENTS: Events<Self> = Events::None;

    fn key(row: &Self::Row) -> Self::Key {
        (row.namespace.clone(), row.path.clone())
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.all_variables().cloned()
    }

    /// The same with a lock and without, so that a lock can be taken in an environment that is full.
    fn weight(row: &Self::Row) -> u64 {
        (2 * weight::ROW + row.path.len() + row.items.data.len()) as u64
    }

    fn write(view: &mut Snapshot, (namespace, path): Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        touched.within(Table::Variables, &namespace);
        touched.row(Topic::Variable(namespace.clone(), path.clone()));
        super::set(&mut view.tables.variables.rows, (namespace, path), row);
    }
}

impl Snapshot {
    pub fn variable(&self, namespace: &Namespace, path: &VariablePath) -> Option<&Arc<Variable>> {
        self.tables.variables.rows.get(&(namespace.clone(), path.clone()))
    }

    /// Those of a namespace whose path starts with `prefix`, by path.
    pub fn variables(&self, namespace: &Namespace, prefix: &str) -> impl Iterator<Item = &Arc<Variable>> + use<'_> {
        let (namespace, prefix) = (namespace.clone(), VariablePath::from(prefix));
        let rows = self.tables.variables.rows.range((namespace.clone(), prefix.clone())..).map(|(_, row)| row);
        rows.take_while(move |row| row.namespace == namespace && row.path.starts_with(prefix.as_str()))
    }

    pub fn all_variables(&self) -> impl DoubleEndedIterator<Item = &Arc<Variable>> {
        self.tables.variables.rows.values()
    }
}
