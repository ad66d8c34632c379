//! Makes, from the list of tables, everything that must name each of them.

/// Each line is `field: Type => PutVariant(Row), DeleteVariant(Key);`, where `Type` implements
/// [`super::TableSpec`]. A table whose rows are never deleted has no second variant.
macro_rules! tables {
    ($(
        $(#[$field_meta:meta])* $field:ident: $table:ty =>
            $(#[$put_meta:meta])* $put:ident($row:ty) $(, $delete:ident($key:ty))?;
    )*) => {
        /// The rows of every table, with their indexes.
        #[derive(Debug, Clone, Default)]
        pub(crate) struct Tables {
            $($(#[$field_meta])* pub(crate) $field: $table,)*
        }

        /// One row written whole, or deleted. The names of the variants are part of the stored format.
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Change {
            /// A [`Self::PutAlloc`] as it is read back, before it has been joined to its job. No command makes one.
            #[serde(rename = "put_alloc", skip_serializing)]
            LoadAlloc(Box<AllocRecord>),
            $($(#[$put_meta])* $put($row), $($delete($key),)?)*
        }

        /// Calls a method of [`RowChange`] with the change's table.
        macro_rules! with_table {
            ($change:expr, $method:ident $arguments:tt, $record:pat => $of_record:expr) => {
                match $change {
                    Change::LoadAlloc($record) => $of_record,
                    $(
                        Change::$put(row) => RowChange::<$table>::Put(row).$method $arguments,
                        $(Change::$delete(key) => RowChange::<$table>::Delete(key).$method $arguments,)?
                    )*
                }
            };
        }

        impl Change {
            /// The weight of the row that it writes; 0 if it deletes one.
            pub fn weight(&self) -> u64 {
                with_table!(self, weight(), record => weight::of_alloc_record(record))
            }

            /// The environment that the row it writes counts for. `None` for a row of the cluster, and for a deletion.
            pub fn environment(&self) -> Option<&Namespace> {
                with_table!(self, environment(), record => Some(&record.job_key.namespace))
            }

            /// What the event stream shows of the row that it writes, if anything.
            pub fn event(&self) -> Option<RowEvent<'_>> {
                with_table!(self, event(), _ => None)
            }

            pub(crate) fn deletes_environment_row(&self) -> bool {
                with_table!(self, deletes_environment_row(), _ => false)
            }

            /// Whether a worker of the environment `scope` may apply it to `view`.
            pub(crate) fn stays_within(&self, scope: &Namespace, view: &Snapshot) -> bool {
                with_table!(self, stays_within(scope, view), record => record.job_key.namespace == *scope)
            }
        }

        impl Snapshot {
            /// Every row, in an order in which [`Self::load`] can take them.
            pub fn rows(&self) -> impl Iterator<Item = Change> {
                // Boxed: a chain of this many concrete iterators is large, and slow to compile.
                let tables: [Box<dyn Iterator<Item = Change> + Send + '_>; _] =
                    [$(Box::new(<$table>::rows(self).map(Change::$put))),*];
                tables.into_iter().flatten()
            }

            pub(crate) fn apply(&mut self, change: Change, touched: &mut Touched) -> Result<(), MissingJob> {
                match change {
                    Change::LoadAlloc(record) => {
                        let alloc = self.join_job(*record)?;
                        self.write_row::<allocs::Allocs>(alloc.id, Some(Arc::new(alloc)), touched);
                    }
                    $(
                        Change::$put(row) => self.write_row::<$table>(<$table>::key(&row), Some(row), touched),
                        $(Change::$delete(key) => self.write_row::<$table>(key, None, touched),)?
                    )*
                }
                Ok(())
            }

            /// At most `most` deletions of an environment's rows, of all tables that do not go with a job.
            pub(crate) fn teardown_deletions(&self, environment: &Namespace, most: usize) -> Vec<Change> {
                let mut changes = Vec::new();
                for deletions in [$(<$table>::OWNER.deletions()),*].into_iter().flatten() {
                    changes.extend(deletions(self, environment, most - changes.len()));
                }
                changes
            }
        }

        impl JobEntry {
            /// At most `most` deletions of the job's rows, in the order of the list.
            pub(crate) fn deletions(&self, most: usize) -> Vec<Change> {
                let mut changes = Vec::new();
                for deletions in [$(<$table>::OWNER.job_deletions()),*].into_iter().flatten() {
                    changes.extend(deletions(self, most - changes.len()));
                }
                changes
            }
        }

        /// The tables that can be watched within one environment, apart from that of the environments themselves.
        pub(crate) fn environment_topics() -> impl Iterator<Item = Table> {
            [$(<$table>::OWNER.environment_topics()),*].into_iter().flatten().copied()
        }
    };
}
pub(super) use tables;
