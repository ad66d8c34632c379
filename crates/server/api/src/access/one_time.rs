//! Secrets that can be exchanged once for a token, so that a link can sign a browser in.
//!
//! Invariant: a token has at most one, and it lives only in the leader's memory.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tarpan_model::id::AccessorId;
use tokio::time::Instant;
use uuid::Uuid;

pub(crate) const TTL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct OneTimeTokens(Mutex<HashMap<Uuid, (AccessorId, Instant)>>);

impl OneTimeTokens {
    pub fn issue(&self, token: AccessorId) -> Uuid {
        let (mut all, secret, now) = (self.0.lock(), Uuid::new_v4(), Instant::now());
        all.retain(|_, (other, end)| *other != token && *end > now);
        all.insert(secret, (token, now + TTL));
        secret
    }

    pub fn redeem(&self, secret: Uuid) -> Option<AccessorId> {
        self.0.lock().remove(&secret).filter(|(_, end)| *end > Instant::now()).map(|(token, _)| token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_the_latest_secret_works_once_and_until_it_expires() {
        let (all, token) = (OneTimeTokens::default(), AccessorId::from_u128(1));
        let [first, second] = [(); 2].map(|()| all.issue(token));
        assert_eq!([first, second, second].map(|secret| all.redeem(secret)), [None, Some(token), None]);
        let late = all.issue(token);
        tokio::time::advance(TTL).await;
        assert_eq!(all.redeem(late), None);
    }
}
