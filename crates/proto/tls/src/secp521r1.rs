//! Adds the curve P-521, which ring lacks: peers' signatures, and key exchange.
//!
//! The key exchange is needed too, since in TLS 1.2 a server uses its certificate only if the client lists its curve.

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use p521::elliptic_curve::sec1::ToSec1Point;
use p521::elliptic_curve::zeroize::Zeroizing;
use p521::{PublicKey, SecretKey};
use ring::digest;
use ring::rand::{SecureRandom, SystemRandom};
use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SharedSecret, SupportedKxGroup};
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id};
use rustls::{Error, NamedGroup, PeerMisbehaved, SignatureScheme};

const SCALAR_BYTES: usize = 66;
/// The first byte of a point that has both coordinates, the only form that TLS allows.
const UNCOMPRESSED: u8 = 4;

static WITH_SHA256: Ecdsa = Ecdsa(&digest::SHA256, alg_id::ECDSA_SHA256);
static WITH_SHA384: Ecdsa = Ecdsa(&digest::SHA384, alg_id::ECDSA_SHA384);
static WITH_SHA512: Ecdsa = Ecdsa(&digest::SHA512, alg_id::ECDSA_SHA512);

/// P-521 comes last in each list, so it is used only with a peer that needs it. Call it once: it leaks the lists.
pub(crate) fn add_to(mut provider: CryptoProvider) -> CryptoProvider {
    let algorithms = &mut provider.signature_verification_algorithms;
    algorithms.all = [algorithms.all, &[&WITH_SHA256, &WITH_SHA384, &WITH_SHA512]].concat().leak();
    let mut mapping = algorithms.mapping.to_vec();
    // In TLS 1.2 a scheme fixes only the hash. TLS 1.3 uses the first of each list alone.
    for (scheme, usable) in &mut mapping {
        match scheme {
            SignatureScheme::ECDSA_NISTP256_SHA256 => *usable = [*usable, &[&WITH_SHA256]].concat().leak(),
            SignatureScheme::ECDSA_NISTP384_SHA384 => *usable = [*usable, &[&WITH_SHA384]].concat().leak(),
            _ => {}
        }
    }
    let own: Vec<&dyn SignatureVerificationAlgorithm> = vec![&WITH_SHA512];
    mapping.push((SignatureScheme::ECDSA_NISTP521_SHA512, own.leak()));
    algorithms.mapping = mapping.leak();
    provider.kx_groups.push(&Group);
    provider
}

#[derive(Debug)]
struct Ecdsa(&'static digest::Algorithm, AlgorithmIdentifier);

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        // Leading zeros leave the number the same, and the crate may refuse a hash that is short for the curve.
        let (hash, mut padded) = (digest::digest(self.0, message), [0; digest::SHA512_OUTPUT_LEN]);
        padded[digest::SHA512_OUTPUT_LEN - hash.as_ref().len()..].copy_from_slice(hash.as_ref());
        let verify = || VerifyingKey::from_sec1_bytes(key)?.verify_prehash(&padded, &Signature::from_der(signature)?);
        verify().map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}

#[derive(Debug)]
struct Group;

impl SupportedKxGroup for Group {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let mut bytes = Zeroizing::new([0; SCALAR_BYTES]);
        SystemRandom::new().fill(&mut *bytes).map_err(|_| Error::FailedToGetRandomBytes)?;
        // Of the numbers with 521 bits, fewer than one in 2^260 is no key.
        bytes[0] &= 1;
        let secret = SecretKey::from_slice(&*bytes).map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = secret.public_key().to_sec1_point(false).as_bytes().to_vec();
        Ok(Box::new(Exchange { secret, public }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

struct Exchange {
    secret: SecretKey,
    public: Vec<u8>,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let peer = PublicKey::from_sec1_bytes(peer).ok().filter(|_| peer.first() == Some(&UNCOMPRESSED));
        let peer = peer.ok_or(PeerMisbehaved::InvalidKeyShare)?;
        let shared = p521::ecdh::diffie_hellman(self.secret.to_nonzero_scalar(), peer.as_affine());
        Ok(SharedSecret::from(&shared.raw_secret_bytes()[..]))
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::Arc;

    use tarpan_testkit::{ChildGuard, Scratch, free_port, needs, run};

    use crate::{ClientTls, Trust};

    async fn handshake(address: &str, trust: Trust) -> std::io::Result<()> {
        let connector = tokio_rustls::TlsConnector::from(Arc::new(ClientTls::new(trust).build().unwrap()));
        let stream = tokio::net::TcpStream::connect(address).await?;
        connector.connect("localhost".try_into().unwrap(), stream).await.map(drop)
    }

    #[tokio::test]
    async fn a_server_with_a_p521_key_is_reached_and_verified() {
        needs!(Program("openssl"));
        let dir = Scratch::new();
        let script = "new='openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-521'
            for ca in ca other; do $new -subj /CN=ca -keyout $ca.key -out $ca.pem; done
            for hash in sha256 sha384 sha512; do
                $new -subj /CN=leaf -keyout $hash.key -out $hash.pem -CA ca.pem -CAkey ca.key -$hash \
                    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
            done";
        run(Command::new("sh").args(["-ec", script]).current_dir(dir.path())).success();
        let trust = |ca: &str| Trust::from_files([dir.join(ca)]).unwrap();
        for (hash, flags) in [
            ("sha256", "-tls1_2"),
            ("sha384", "-tls1_2 -groups P-521 -sigalgs ECDSA+SHA256"),
            ("sha512", "-tls1_3"),
            ("sha512", "-tls1_3 -groups P-521"),
        ] {
            let address = format!("127.0.0.1:{}", free_port());
            let args = format!("s_server -www -accept {address} -cert {hash}.pem -key {hash}.key {flags}");
            let mut server = ChildGuard::spawn(Command::new("openssl").args(args.split(' ')).current_dir(dir.path()));
            server.wait_for_output("ACCEPT");
            handshake(&address, Trust::Unverified).await.expect(flags);
            handshake(&address, trust("ca.pem")).await.expect(flags);
            // This CA has the same name, so only the signature tells them apart.
            let why = handshake(&address, trust("other.pem")).await.unwrap_err().to_string();
            assert!(why.contains("BadSignature"), "{why}");
        }
    }
}
