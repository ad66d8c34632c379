//! A record that brought the agent down is set aside at the next start.
