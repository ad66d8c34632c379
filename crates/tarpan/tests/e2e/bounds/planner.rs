//! Jobs that are slow to plan.
