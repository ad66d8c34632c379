//! Variables by namespace and path.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    id::{Namespace, VariablePath},
    variable::Variable,
};

use crate::{Snapshot, Table, Topic, Touched};

#[derive(Debug, Clone, Default)]
pub(crate) struct Variables {
    rows: OrdMap<(Namespace, VariablePath), Arc<Variable>>,
}

impl Variables {
    pub(crate) fn write(
        &mut self,
        namespace: Namespace,
        path: VariablePath,
        row: Option<Arc<Variable>>,
        touched: &mut Touched,
    ) {
        touched.within(Table::Variables, &namespace);
        touched.row(Topic::Variable(namespace.clone(), path.clone()));
        super::set(&mut self.rows, (namespace, path), row);
    }
}

impl Snapshot {
    pub fn variable(&self, namespace: &Namespace, path: &VariablePath) -> Option<&Arc<Variable>> {
        self.variables.rows.get(&(namespace.clone(), path.clone()))
    }

    /// Those of a namespace whose path starts with `prefix`, by path.
    pub fn variables(&self, namespace: &Namespace, prefix: &str) -> impl Iterator<Item = &Arc<Variable>> + use<'_> {
        let (namespace, prefix) = (namespace.clone(), VariablePath::from(prefix));
        let rows = self.variables.rows.range((namespace.clone(), prefix.clone())..).map(|(_, row)| row);
        rows.take_while(move |row| row.namespace == namespace && row.path.starts_with(prefix.as_str()))
    }

    pub fn all_variables(&self) -> impl DoubleEndedIterator<Item = &Arc<Variable>> {
        self.variables.rows.values()
    }
}
