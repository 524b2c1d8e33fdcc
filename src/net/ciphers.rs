//! The cipher suites, fastest first. Encrypting is nearly half of the work of serving.

use rustls::SupportedCipherSuite;
use rustls::crypto::{aws_lc_rs, ring};

pub fn fastest_first() -> Vec<SupportedCipherSuite> {
    let mut suites =
        if ring_is_faster() { ring::DEFAULT_CIPHER_SUITES } else { aws_lc_rs::DEFAULT_CIPHER_SUITES }.to_vec();
    // AES-128 has ten rounds to the fourteen of AES-256, and is what Go's server picks.
    suites.sort_by_key(|suite| !suite.suite().as_str().unwrap_or_default().contains("AES_128"));
    suites
}

/// AWS-LC uses the vector AES instructions only together with AVX-512, which AMD's Zen 3 lacks. ring needs just AVX2.
fn ring_is_faster() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("vaes") && !is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
