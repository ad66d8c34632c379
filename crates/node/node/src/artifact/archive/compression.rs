//! Decompresses a whole file, which may be several compressed parts in a row.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use tarpan_artifact_spec::Compression;

use super::memory::{XZ_OVERHEAD_BYTES, check_zstd_window};
use crate::artifact::refuse;

type Input = BufReader<Box<dyn Read>>;

pub fn decoder(compression: Compression, file: impl Read + 'static, max_window: u64) -> io::Result<Box<dyn Read>> {
    let input: Input = BufReader::new(Box::new(file));
    Ok(match compression {
        Compression::Gzip => Parts::<GzDecoder<Input>>::open(input, max_window)?,
        Compression::Bzip2 => Parts::<BzDecoder<Input>>::open(input, max_window)?,
        Compression::Zstd => Parts::<ZstdFrame>::open(input, max_window)?,
        Compression::Xz => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, ((max_window + XZ_OVERHEAD_BYTES) >> 10) as u32))
        }
    })
}

/// A member of gzip, a stream of bzip2 or a frame of zstd.
trait Part: Read + Sized + 'static {
    fn open(input: Input, max_window: u64) -> io::Result<Self>;

    /// Call it once all `bytes` of the part have been read.
    fn finish(self, bytes: u64) -> io::Result<Input>;
}

struct Parts<P> {
    /// `None` at the end of the file.
    current: Option<P>,
    bytes: u64,
    max_window: u64,
}

impl<P: Part> Parts<P> {
    fn open(input: Input, max_window: u64) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(Self { current: Some(P::open(input, max_window)?), bytes: 0, max_window }))
    }
}

impl<P: Part> Read for Parts<P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(part) = &mut self.current {
            let count = part.read(buffer)?;
            self.bytes += count as u64;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let Some(ended) = self.current.take() else { break };
            let mut input = ended.finish(std::mem::take(&mut self.bytes))?;
            if has_another_part(&mut input)? {
                self.current = Some(P::open(input, self.max_window)?);
            }
        }
        Ok(0)
    }
}

/// A file may be padded with zeros, as to the size of a tape's block.
fn has_another_part(input: &mut Input) -> io::Result<bool> {
    if input.fill_buf()?.first().is_some_and(|byte| *byte != 0) {
        return Ok(true);
    }
    for byte in input.bytes() {
        if byte? != 0 {
            return refuse("there is other data after the end of the compressed file");
        }
    }
    Ok(false)
}

impl Part for GzDecoder<Input> {
    fn open(input: Input, _: u64) -> io::Result<Self> {
        Ok(Self::new(input))
    }

    fn finish(self, _: u64) -> io::Result<Input> {
        Ok(self.into_inner())
    }
}

impl Part for BzDecoder<Input> {
    fn open(input: Input, _: u64) -> io::Result<Self> {
        Ok(Self::new(input))
    }

    fn finish(self, _: u64) -> io::Result<Input> {
        Ok(self.into_inner())
    }
}

/// It reads the header again, and then the rest of the file.
type ZstdDecoder = StreamingDecoder<Chain<Cursor<Vec<u8>>, Input>, FrameDecoder>;

/// See RFC 8878, 3.1.
enum ZstdFrame {
    Data(Box<ZstdDecoder>),
    Skipped(Input),
}

impl Part for ZstdFrame {
    fn open(mut input: Input, max_window: u64) -> io::Result<Self> {
        let mut header = vec![0; 5];
        input.read_exact(&mut header)?;
        let rest = match header[..] {
            [0x50..=0x5f, 0x2a, 0x4d, 0x18, lowest] => {
                let mut size = [lowest, 0, 0, 0];
                input.read_exact(&mut size[1..])?;
                let size = u32::from_le_bytes(size).into();
                if io::copy(&mut input.by_ref().take(size), &mut io::sink())? < size {
                    return refuse("the zstd file is cut short");
                }
                return Ok(Self::Skipped(input));
            }
            [0x28, 0xb5, 0x2f, 0xfd, flags] => {
                let is_single_segment = flags & 0x20 != 0;
                let content_size = [usize::from(is_single_segment), 2, 4, 8][usize::from(flags >> 6)];
                usize::from(!is_single_segment) + [0, 1, 2, 4][usize::from(flags & 3)] + content_size
            }
            _ => return refuse("it is not in the format of zstd"),
        };
        header.resize(5 + rest, 0);
        input.read_exact(&mut header[5..])?;
        check_zstd_window(&header, max_window)?;
        let frame = StreamingDecoder::new(Cursor::new(header).chain(input)).map_err(io::Error::other)?;
        Ok(Self::Data(Box::new(frame)))
    }

    fn finish(self, bytes: u64) -> io::Result<Input> {
        let (source, frame) = match self {
            Self::Data(frame) => frame.into_parts(),
            Self::Skipped(input) => return Ok(input),
        };
        // A frame may leave out its checksum, and its size, which then reads as 0.
        let has_wrong_sum =
            frame.get_checksum_from_data().is_some_and(|sum| Some(sum) != frame.get_calculated_checksum());
        if has_wrong_sum || ![0, bytes].contains(&frame.content_size()) {
            return refuse("a zstd frame is damaged: its checksum or its size is wrong");
        }
        Ok(source.into_inner().1)
    }
}

impl Read for ZstdFrame {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Data(frame) => frame.read(buffer),
            Self::Skipped(_) => Ok(0),
        }
    }
}
