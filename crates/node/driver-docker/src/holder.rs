//! The container that holds an allocation's network namespace, since the engine shares only a container's.
//!
//! Its image is made here, of one program that sleeps, so no registry is needed.

use bollard::body_full;
use bollard::query_parameters::CreateImageOptions;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;
use tarpan_driver_api::{DriverError, DriverFuture};
use tarpan_net::{HeldNamespace, NamespaceHolder};

use super::engine::{self, Engine, cannot};
use super::images::fetch;

const REPOSITORY: &str = "tarpan-pause";
const TAG: &str = "1";

/// Two imports at once would leave one image without a name.
static IMPORTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The ELF number of this machine, and its code for "wait for a signal, for ever".
fn machine_code() -> Option<(u16, Vec<u8>)> {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    match std::env::consts::ARCH {
        // mov eax, 34 (pause); syscall; jmp to the start
        "x86_64" => Some((62, vec![0xb8, 34, 0, 0, 0, 0x0f, 0x05, 0xeb, 0xf7])),
        // mov x0..x3, 0; mov x8, 73 (ppoll); svc 0; b to the start
        "aarch64" => Some((
            183,
            words(&[0xd280_0000, 0xd280_0001, 0xd280_0002, 0xd280_0003, 0xd280_0928, 0xd400_0001, 0x17ff_fffa]),
        )),
        _ => None,
    }
}

/// A 64-bit little-endian executable of one segment: the file header, the program header, the code.
fn program(machine: u16, code: &[u8]) -> Vec<u8> {
    const BASE: u64 = 0x40_0000;
    const HEADERS: u64 = 64 + 56;
    let size = HEADERS + code.len() as u64;
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // Type, machine, version; entry and the offsets of the two tables; flags, and the sizes and counts of headers.
    file.extend([2, machine, 1, 0].into_iter().flat_map(u16::to_le_bytes));
    file.extend([BASE + HEADERS, 64, 0].into_iter().flat_map(u64::to_le_bytes));
    file.extend([0, 0, 64, 56, 1, 0, 0, 0].into_iter().flat_map(u16::to_le_bytes));
    // Loadable, to read and run; offset, two addresses, two sizes, alignment.
    file.extend([1, 5].into_iter().flat_map(u32::to_le_bytes));
    file.extend([0, BASE, BASE, size, size, 0x1_0000].into_iter().flat_map(u64::to_le_bytes));
    file.extend(code);
    file
}

fn archive() -> std::io::Result<Vec<u8>> {
    let (machine, code) =
        machine_code().ok_or_else(|| std::io::Error::other("only x86_64 and aarch64 are supported"))?;
    let program = program(machine, &code);
    let mut header = tar::Header::new_gnu();
    header.set_size(program.len() as u64);
    header.set_mode(0o555);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "pause", program.as_slice())?;
    archive.into_inner()
}

async fn provide_image(engine: &Engine, name: &str) -> Result<(), DriverError> {
    const WHAT: &str = "make the image that holds a network for containers";
    let _importing = IMPORTING.lock().await;
    let docker = engine.client().await?;
    if fetch::find(&docker, name).await?.is_some() {
        return Ok(());
    }
    let body = body_full(archive().map_err(|error| DriverError::cannot(WHAT, error))?.into());
    let options = CreateImageOptions {
        from_src: Some("-".into()),
        repo: Some(REPOSITORY.into()),
        tag: Some(TAG.into()),
        ..Default::default()
    };
    docker
        .create_image(Some(options), Some(body), None)
        .boxed()
        .try_collect::<Vec<_>>()
        .await
        .map(drop)
        .map_err(cannot(WHAT))
}

impl NamespaceHolder for Engine {
    fn start<'a>(&'a self, name: &'a str, hostname: &'a str) -> DriverFuture<'a, HeldNamespace> {
        Box::pin(start(self, name, hostname))
    }

    fn is_running<'a>(&'a self, name: &'a str) -> DriverFuture<'a, bool> {
        Box::pin(async move { Ok(self.inspect(name).await?.as_ref().is_some_and(engine::is_running)) })
    }

    fn remove<'a>(&'a self, name: &'a str) -> DriverFuture<'a, ()> {
        Box::pin(async move { Engine::remove(self, name).await.map(drop) })
    }
}

async fn start(engine: &Engine, name: &str, hostname: &str) -> Result<HeldNamespace, DriverError> {
    let image = format!("{REPOSITORY}:{TAG}");
    provide_image(engine, &image).await?;
    let body = json!({
        "Image": image,
        "Cmd": ["/pause"],
        "Hostname": hostname,
        "User": "65534:65534",
        "StopSignal": "SIGKILL",
        "HostConfig": {"NetworkMode": "none", "CapDrop": ["ALL"], "LogConfig": {"Type": "none"}},
    });
    let container = engine.run(name, body).await?;
    engine::pid(&container)
        .zip(container.id)
        .map(|(pid, container)| HeldNamespace { pid, container })
        .ok_or_else(|| DriverError::Failed("the container that holds the network ended at once".to_owned()))
}
