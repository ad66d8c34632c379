//! Small jobs that would grow, through every door by which a job enters.
