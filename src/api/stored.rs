//! The names of what pilotlight keeps in its own namespace.

pub(crate) const AUTHORITY_SECRET: &str = "pilotlight-ca";
pub(crate) const KEYS_SECRET: &str = "pilotlight-token-keys";
pub(crate) const SIGHTINGS_MAP: &str = "pilotlight-sightings";
pub(crate) const LEASE: &str = "pilotlight-controller";
