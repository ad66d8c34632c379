//! What a periodic job's schedule may ask of the servers.

use std::io;

use super::{Fault, at_most};
use crate::cron::Timetable;
use crate::job::{Job, Periodic};

pub const MOST_SCHEDULES: usize = 100;
/// All expressions together. They are read again for each launch.
const MOST_BYTES: usize = 8 << 10;
/// So that a job of any size may launch once a minute.
const MAX_STORED_PER_MINUTE: usize = 8 << 20;

pub(super) fn check(job: &Job, periodic: &Periodic) -> Result<(), Fault> {
    at_most("periodic: the number of crons", periodic.expressions().count(), MOST_SCHEDULES)?;
    at_most("periodic: the length of all crons", periodic.expressions().map(str::len).sum::<usize>(), MOST_BYTES)?;
    let launches = Timetable::parse(periodic)?.most_per_minute();
    if launches > 1 && periodic.enabled {
        let mut size = ByteCount(0);
        // Neither a job nor this writer can fail.
        let _ = serde_json::to_writer(&mut size, job);
        if size.0 * launches as usize > MAX_STORED_PER_MINUTE {
            return Err(Fault::LaunchRate { launches, kib: size.0 >> 10, most_mib: MAX_STORED_PER_MINUTE >> 20 });
        }
    }
    Ok(())
}

struct ByteCount(usize);

impl io::Write for ByteCount {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
