//! Reads an image, and scales it to what a model takes in.

use std::io::{Cursor, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use fast_image_resize::{FilterType, ResizeAlg, ResizeError, ResizeOptions, Resizer};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits};
use serde::{Deserialize, Serialize};
use tollgate_patch::{open_file, resolve};

use crate::{Job, JobError, JobErrorKind};

const MAX_WIDTH: u32 = 2048;
const MAX_HEIGHT: u32 = 768;
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// As base64 this is 5 MiB, the least that a provider accepts.
const MAX_OUTPUT_BYTES: usize = (5 << 20) / 4 * 3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ViewImage {
    pub cwd: PathBuf,
    pub path: String,
    /// Keep the resolution.
    pub original: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub bytes: Vec<u8>,
}

impl Job for ViewImage {
    const NAME: &'static str = "view_image";
    type Output = Image;

    fn run(self, _: Vec<OwnedFd>) -> Result<Image, JobError> {
        let shown = self.cwd.join(&self.path).display().to_string();
        let failed = |error| JobError::io(format_args!("unable to locate image at `{shown}`"), &error);
        let too_large = |why: &str| JobError::new(JobErrorKind::TooLarge, format!("image `{shown}` is too large{why}"));
        let path = resolve(&self.cwd, self.path.as_ref()).map_err(failed)?;
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(JobError::invalid(format!("image path `{shown}` is not a file")));
        }
        let mut bytes = Vec::new();
        open_file(&path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(failed)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(too_large(&format!(": the limit is {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let (format, bytes) = prepare(bytes, self.original).map_err(|error| {
            JobError::invalid(format!("unable to process `{shown}` as a PNG, JPEG, GIF or WebP image: {error}"))
        })?;
        if bytes.len() > MAX_OUTPUT_BYTES {
            return Err(too_large(" at its original resolution; leave out `detail`"));
        }
        Ok(Image { media_type: format.to_mime_type().into(), bytes })
    }
}

/// Always decodes, because a provider rejects the whole conversation over one damaged image.
fn prepare(bytes: Vec<u8>, original: bool) -> ImageResult<(ImageFormat, Vec<u8>)> {
    let format = image::guess_format(&bytes)?;
    let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);

    let fits = original || (picture.width() <= MAX_WIDTH && picture.height() <= MAX_HEIGHT);
    // Providers refuse animated GIFs, and ignore a photograph's stated orientation.
    if fits && bytes.len() <= MAX_OUTPUT_BYTES && format != ImageFormat::Gif && orientation == Orientation::NoTransforms
    {
        return Ok((format, bytes));
    }
    if !fits {
        picture = shrunk(&picture).map_err(std::io::Error::other)?;
    }
    let mut out = Cursor::new(Vec::new());
    if format != ImageFormat::Jpeg {
        picture.write_to(&mut out, ImageFormat::Png)?;
        if out.get_ref().len() <= MAX_OUTPUT_BYTES {
            return Ok((ImageFormat::Png, out.into_inner()));
        }
        out = Cursor::default();
    }
    picture.into_rgb8().write_to(&mut out, ImageFormat::Jpeg)?;
    Ok((ImageFormat::Jpeg, out.into_inner()))
}

fn shrunk(picture: &DynamicImage) -> Result<DynamicImage, ResizeError> {
    let (width, height) = (f64::from(picture.width()), f64::from(picture.height()));
    let ratio = (f64::from(MAX_WIDTH) / width).min(f64::from(MAX_HEIGHT) / height);
    let [width, height] = [width, height].map(|side| ((side * ratio).round() as u32).max(1));
    let mut shrunk = DynamicImage::new(width, height, picture.color());
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    Resizer::new().resize(picture, &mut shrunk, &options)?;
    Ok(shrunk)
}
