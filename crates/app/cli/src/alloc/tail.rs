//! The end of a log or a file: an exact number of lines or bytes, without fetching all of it.

use anyhow::Result;

const DEFAULT_LINES: u64 = 10;
const FIRST_WINDOW: u64 = 16 * 1024;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Tail {
    /// Keep printing what is added
    #[arg(long = "f")]
    pub follow: bool,
    /// Print only the end: the last 10 lines, unless -n or -c says otherwise
    #[arg(long)]
    tail: bool,
    /// Print only this many lines from the end
    #[arg(long = "n", conflicts_with = "bytes")]
    lines: Option<u64>,
    /// Print only this many bytes from the end
    #[arg(long = "c")]
    bytes: Option<u64>,
}

impl Tail {
    pub fn is_wanted(self) -> bool {
        self.tail || self.lines.is_some() || self.bytes.is_some()
    }

    /// `last(n)` returns the last `n` bytes, or all if there are fewer. It is called with a larger `n` until that
    /// suffices.
    pub async fn fetch(self, mut last: impl AsyncFnMut(u64) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        // An offset of 0 would ask for everything, and the API takes none above the largest signed number.
        let mut window = self.bytes.unwrap_or(FIRST_WINDOW).clamp(1, i64::MAX.unsigned_abs());
        loop {
            let mut data = last(window).await?;
            if let Some(start) = self.start_in(&data).or(((data.len() as u64) < window).then_some(0)) {
                return Ok(data.split_off(start));
            }
            window = window.saturating_mul(8);
        }
    }

    /// `None` if the tail starts before `data` does.
    fn start_in(self, data: &[u8]) -> Option<usize> {
        if let Some(bytes) = self.bytes {
            return data.len().checked_sub(usize::try_from(bytes).ok()?);
        }
        let Some(skipped) = self.lines.unwrap_or(DEFAULT_LINES).checked_sub(1) else { return Some(data.len()) };
        let lines = data.strip_suffix(b"\n").unwrap_or(data).iter().enumerate().rev();
        lines.filter(|(_, byte)| **byte == b'\n').nth(usize::try_from(skipped).ok()?).map(|(place, _)| place + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn tail(text: &str, lines: Option<u64>, bytes: Option<u64>) -> String {
        let last = async |window: u64| Ok(text.as_bytes()[text.len().saturating_sub(window as usize)..].to_vec());
        String::from_utf8(Tail { follow: false, tail: true, lines, bytes }.fetch(last).await.unwrap()).unwrap()
    }

    #[tokio::test]
    async fn the_tail_is_exact_however_long_the_lines() {
        let long = "x".repeat(100_000);
        assert_eq!(tail(&format!("a\n{long}\nb\n"), Some(2), None).await, format!("{long}\nb\n"));
        assert_eq!(tail("a\nb\nc", Some(2), None).await, "b\nc");
        assert_eq!(tail("a\nb\n", Some(u64::MAX), None).await, "a\nb\n");
        assert_eq!(tail("a\nb\n", Some(0), None).await, "");
        assert_eq!(tail("", None, None).await, "");
        assert_eq!(tail("abc", None, Some(2)).await, "bc");
        assert_eq!(tail("abc", None, Some(0)).await, "");
        assert_eq!(tail("abc", None, Some(u64::MAX)).await, "abc");
    }
}
