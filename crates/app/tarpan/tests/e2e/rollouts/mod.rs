//! How work reaches nodes and changes there: deployments, the kinds of job, and nodes that come and go.

mod deployments;
mod job_types;
mod partition;
mod promises;
mod restart_cycles;
mod restarts;
