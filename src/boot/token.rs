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
const KEY_BYTES: usize = 32;
/// A key is kept this long after it has been replaced, so no token outlives its key.
pub(crate) const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(366 * 24);
/// So long a machine can be switched off, and still get its config afterwards.
const RENEWED_LIFE: SignedDuration = SignedDuration::from_hours(180 * 24);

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
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Claims {
    pub pool: String,
    /// In milliseconds. Only an install's token has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<i64>,
    /// It opens the config of this Host alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// It is good until the first boot after the install with this id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install: Option<i64>,
    /// It is a running machine's: it can be exchanged for a newer one, and provisions nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub renews: bool,
}

impl Claims {
    pub fn for_pool(pool: &str, expires: Timestamp) -> Self {
        Self { pool: pool.to_owned(), expires: Some(expires.as_millisecond()), ..Self::default() }
    }

    pub fn for_converge(pool: &str, host: Option<&str>, now: Timestamp) -> Self {
        Self { host: host.map(str::to_owned), renews: true, ..Self::for_pool(pool, now + RENEWED_LIFE) }
    }

    /// None for one that does not renew, or has been renewed today.
    pub fn renewed(&self, now: Timestamp) -> Option<Self> {
        let is_due = self.expires? < (now + RENEWED_LIFE - SignedDuration::from_hours(24)).as_millisecond();
        (self.renews && is_due).then(|| Self::for_converge(&self.pool, self.host.as_deref(), now))
    }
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
    #[error("the token is that of an install which is over")]
    Spent,
    #[error("the token is a running machine's, and provisions no other")]
    OnlyConverges,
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
    pub fn sign(&self, claims: &Claims) -> Option<String> {
        let claims = serde_json::to_vec(claims).ok()?;
        let message = format!("{PREFIX}.{}", BASE64.encode(claims));
        Some(format!("{message}.{}", BASE64.encode(self.0.first()?.mac(&message).finalize().into_bytes())))
    }

    /// Nothing in a token is read before its signature has been checked.
    pub fn check(&self, token: &str, pool: &str, now: Timestamp) -> Result<Claims, Invalid> {
        let claims = || {
            let (message, tag) = Some(token).filter(|token| token.len() <= MAX_TOKEN_BYTES)?.rsplit_once('.')?;
            let tag = BASE64.decode(tag).ok()?;
            self.0.iter().find(|key| key.mac(message).verify_slice(&tag).is_ok())?;
            serde_json::from_slice::<Claims>(&BASE64.decode(message.strip_prefix(PREFIX)?.strip_prefix('.')?).ok()?)
                .ok()
        };
        match claims().ok_or(Invalid::Forged)? {
            claims if claims.expires.is_some_and(|end| end <= now.as_millisecond()) => Err(Invalid::Expired),
            claims if claims.pool != pool => Err(Invalid::OtherPool),
            claims => Ok(claims),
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
        let token = keys.sign(&Claims::for_pool("worker", day(2))).unwrap();
        assert_eq!(keys.check(&token, "worker", day(1)).map(|claims| claims.pool), Ok("worker".to_owned()));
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
        let token = first.sign(&Claims::for_pool("worker", day(9999))).unwrap();
        let second = first.rotated([2; KEY_BYTES], day(1000));
        assert!(first.check(&second.sign(&Claims::for_pool("worker", day(9999))).unwrap(), "worker", day(1)).is_err());
        for (later, is_kept) in [(1366, true), (1367, false)] {
            assert_eq!(second.rotated([3; KEY_BYTES], day(later)).check(&token, "worker", day(later)).is_ok(), is_kept);
        }
    }

    #[test]
    fn format_1_of_keys_and_tokens_stays_good() {
        let keys = Keys::read(include_str!("../../tests/fixtures/token-keys-1.json"));
        let token = include_str!("../../tests/fixtures/token-1.txt");
        assert_eq!(keys.unwrap().check(token, "worker", day(1)).map(|claims| claims.pool), Ok("worker".to_owned()));
    }
}
