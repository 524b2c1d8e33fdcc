//! Signed tokens that expire, and the keys that sign them. Replicas need share only the keys.
//!
//! Machines and Secrets hold both, so their formats are versioned. `docs/formats.md` describes them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

const PREFIX: &str = "pl1";
const FORMAT_VERSION: u32 = 1;
const MAX_TOKEN_BYTES: usize = 1024;
pub(crate) const KEY_BYTES: usize = 32;
/// A key is kept this long after it has been replaced, so no token outlives its key.
pub(crate) const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(366 * 24);

/// The first signs, and any verifies.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Keys(Vec<Key>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Key {
    /// In hex.
    secret: String,
    made: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    keys: Vec<Key>,
}

/// A claim that this release does not know might narrow the token, so it must not be passed over.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Claims {
    pool: String,
    /// In milliseconds.
    expires: i64,
}

/// Why a token opens nothing. It is told to whoever sent it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("the pool needs a token; `pilotlight token POOL` makes one")]
    Missing,
    #[error("the token is not valid")]
    Forged,
    #[error("the token has expired")]
    Expired,
    #[error("the token is for another pool")]
    OtherPool,
}

impl Key {
    fn mac(&self, message: &str) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.secret.as_bytes()).expect("HMAC takes a key of any length");
        Mac::chain_update(mac, message)
    }
}

impl Keys {
    /// The error never quotes the text.
    pub fn read(text: &str) -> Result<Self, &'static str> {
        const DAMAGED: &str = "it is damaged; restore it, or remove it, which ends every token";
        let Stored { version, keys } = serde_json::from_str(text).map_err(|_| DAMAGED)?;
        let is_strong = |key: &Key| hex::decode(&key.secret).is_ok_and(|bytes| bytes.len() >= KEY_BYTES);
        match version {
            FORMAT_VERSION if !keys.is_empty() && keys.iter().all(is_strong) => Ok(Self(keys)),
            FORMAT_VERSION => Err(DAMAGED),
            _ => Err("it has a format version that this release does not know"),
        }
    }

    pub fn to_text(&self) -> String {
        let stored = Stored { version: FORMAT_VERSION, keys: self.0.clone() };
        serde_json::to_string_pretty(&stored).expect("the keys have only text keys") + "\n"
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With a new key to sign. The others stay for as long as a token of theirs can be good.
    pub fn rotated(&self, secret: [u8; KEY_BYTES], now: Timestamp) -> Self {
        let replaced = [now].into_iter().chain(self.0.iter().map(|key| key.made));
        let kept = self.0.iter().zip(replaced).filter(|(_, replaced)| now.duration_since(*replaced) <= LONGEST_LIFE);
        Self(
            [Key { secret: hex::encode(secret), made: now }]
                .into_iter()
                .chain(kept.map(|(key, _)| key.clone()))
                .collect(),
        )
    }

    /// None with no key.
    pub fn sign(&self, pool: &str, expires: Timestamp) -> Option<String> {
        let claims = serde_json::to_vec(&Claims { pool: pool.to_owned(), expires: expires.as_millisecond() }).ok()?;
        let message = format!("{PREFIX}.{}", BASE64.encode(claims));
        Some(format!("{message}.{}", BASE64.encode(self.0.first()?.mac(&message).finalize().into_bytes())))
    }

    /// Nothing in a token is read before its signature has been checked.
    pub fn check(&self, token: &str, pool: &str, now: Timestamp) -> Result<(), Invalid> {
        let claims = || {
            let (message, tag) = Some(token).filter(|token| token.len() <= MAX_TOKEN_BYTES)?.rsplit_once('.')?;
            let tag = BASE64.decode(tag).ok()?;
            self.0.iter().find(|key| key.mac(message).verify_slice(&tag).is_ok())?;
            serde_json::from_slice::<Claims>(&BASE64.decode(message.strip_prefix(PREFIX)?.strip_prefix('.')?).ok()?)
                .ok()
        };
        match claims().ok_or(Invalid::Forged)? {
            claims if claims.expires <= now.as_millisecond() => Err(Invalid::Expired),
            claims if claims.pool != pool => Err(Invalid::OtherPool),
            _ => Ok(()),
        }
    }
}

/// Whether the text can go into a header, a URL and a script as it is.
pub(crate) fn is_well_formed(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain && text.starts_with(PREFIX) && text.split('.').count() == 3 && text.len() <= MAX_TOKEN_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(number * 86400).unwrap()
    }

    #[test]
    fn a_token_opens_its_own_pool_until_it_expires_and_not_with_any_character_changed() {
        let keys = Keys::default().rotated([1; KEY_BYTES], day(0));
        let token = keys.sign("worker", day(2)).unwrap();
        assert_eq!(keys.check(&token, "worker", day(1)), Ok(()));
        assert_eq!(keys.check(&token, "master", day(1)), Err(Invalid::OtherPool));
        assert_eq!(keys.check(&token, "worker", day(2)), Err(Invalid::Expired));
        assert_eq!(Keys::default().check(&token, "worker", day(1)), Err(Invalid::Forged));
        for (place, other) in (0..token.len()).flat_map(|place| ["A", "B", "", "."].map(|other| (place, other))) {
            let altered = format!("{}{other}{}", &token[..place], &token[place + 1..]);
            assert_eq!(keys.check(&altered, "worker", day(1)).is_ok(), altered == token, "{altered}");
        }
    }

    #[test]
    fn a_replaced_key_is_kept_for_as_long_as_its_tokens_can_last() {
        let first = Keys::default().rotated([1; KEY_BYTES], day(0));
        let token = first.sign("worker", day(9999)).unwrap();
        let second = first.rotated([2; KEY_BYTES], day(1000));
        assert!(first.check(&second.sign("worker", day(9999)).unwrap(), "worker", day(1)).is_err());
        for (later, is_kept) in [(1366, true), (1367, false)] {
            assert_eq!(second.rotated([3; KEY_BYTES], day(later)).check(&token, "worker", day(later)).is_ok(), is_kept);
        }
    }

    #[test]
    fn format_1_of_keys_and_tokens_stays_good() {
        let keys = Keys::read(&format!(
            r#"{{"version": 1, "keys": [{{"secret": "{}", "made": "2026-01-01T00:00:00Z"}}]}}"#,
            "ab".repeat(32)
        ));
        let token =
            "pl1.eyJwb29sIjoid29ya2VyIiwiZXhwaXJlcyI6MTcyODAwMDAwfQ.ONLfSPCuMwTHnKX0A7QPQ1zhvu8ogRT0RmaRh9zllMg";
        assert_eq!(keys.unwrap().check(token, "worker", day(1)), Ok(()));
    }
}
