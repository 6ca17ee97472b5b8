//! Reads an image, and scales it to what a model takes in.

use std::io::{self, Cursor, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use fast_image_resize::images::TypedImage;
use fast_image_resize::pixels::{U8, U8x2, U8x3, U8x4};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};
use image::codecs::{jpeg::JpegEncoder, png::PngEncoder};
use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, Pixel};
use serde::{Deserialize, Serialize};
use tollgate_patch::{open_file, resolve};

use crate::{Job, JobError, JobErrorKind};

/// The width and height that `view_image` scales down to.
const VIEWED: [u32; 2] = [2048, 768];
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// The largest image that is returned. As base64 it is 5 MiB, which is the lowest of the providers' limits.
const MAX_OUTPUT_BYTES: usize = (5 << 20) / 4 * 3;

/// The job that reads an image for a model.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ViewImage {
    pub cwd: PathBuf,
    pub path: String,
    /// Whether to keep the image's resolution.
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
        let failed = |error| {
            JobError::io(format_args!("unable to locate image at `{shown}`"), &error)
                .offering_near(&self.cwd, &self.path)
        };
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
        let (format, bytes) = prepare(bytes, if self.original { [u32::MAX; 2] } else { VIEWED }).map_err(|error| {
            JobError::invalid(format!("unable to process `{shown}` as a PNG, JPEG, GIF or WebP image: {error}"))
        })?;
        if bytes.len() > MAX_OUTPUT_BYTES {
            return Err(too_large(" at its original resolution; leave out `detail`"));
        }
        Ok(Image { media_type: format.to_mime_type().into(), bytes })
    }
}

/// The job that makes any image one that a provider accepts, with no side over `longest_side`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FitImage {
    pub bytes: Vec<u8>,
    pub longest_side: u32,
}

impl Job for FitImage {
    const NAME: &'static str = "fit_image";
    type Output = Image;

    fn run(self, _: Vec<OwnedFd>) -> Result<Image, JobError> {
        let Self { mut bytes, mut longest_side } = self;
        loop {
            let (format, fitted) = prepare(bytes, [longest_side; 2])
                .map_err(|error| JobError::invalid(format!("it is no whole PNG, JPEG, GIF or WebP image: {error}")))?;
            if fitted.len() <= MAX_OUTPUT_BYTES {
                return Ok(Image { media_type: format.to_mime_type().into(), bytes: fitted });
            }
            (bytes, longest_side) = (fitted, longest_side / 2);
        }
    }
}

/// Turns a file's bytes into an image that providers accept. It always decodes them, because a provider rejects the
/// whole conversation over one damaged image.
fn prepare(bytes: Vec<u8>, [max_width, max_height]: [u32; 2]) -> ImageResult<(ImageFormat, Vec<u8>)> {
    let format = image::guess_format(&bytes)?;
    let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);

    let fits = picture.width() <= max_width && picture.height() <= max_height;
    // Providers refuse animated GIFs, and ignore a photograph's stated orientation.
    if fits && bytes.len() <= MAX_OUTPUT_BYTES && format != ImageFormat::Gif && orientation == Orientation::NoTransforms
    {
        return Ok((format, bytes));
    }
    if !fits {
        let [width, height] = [picture.width(), picture.height()].map(f64::from);
        let ratio = (f64::from(max_width) / width).min(f64::from(max_height) / height);
        picture = shrink(picture, ratio)?;
    }
    // Naming the encoder keeps the build from instantiating those of the other formats.
    let mut out = Vec::new();
    if format != ImageFormat::Jpeg {
        picture.write_with_encoder(PngEncoder::new(&mut out))?;
        if out.len() <= MAX_OUTPUT_BYTES {
            return Ok((ImageFormat::Png, out));
        }
        out = Vec::new();
    }
    picture.into_rgb8().write_with_encoder(JpegEncoder::new(&mut out))?;
    Ok((ImageFormat::Jpeg, out))
}

/// Scales a picture down by `ratio`, with 8 bits for each channel.
///
/// The resizer takes several seconds to compile for each type of pixel, and again for each type of view onto pixels. So
/// it is given only these four pixel types, and only in a `TypedImage`, which it also uses itself.
fn shrink(picture: DynamicImage, ratio: f64) -> io::Result<DynamicImage> {
    Ok(match (picture.color().has_color(), picture.color().has_alpha()) {
        (false, false) => shrink_as::<U8, _>(picture.into_luma8(), ratio)?.into(),
        (false, true) => shrink_as::<U8x2, _>(picture.into_luma_alpha8(), ratio)?.into(),
        (true, false) => shrink_as::<U8x3, _>(picture.into_rgb8(), ratio)?.into(),
        (true, true) => shrink_as::<U8x4, _>(picture.into_rgba8(), ratio)?.into(),
    })
}

/// Scales a picture of the pixel type `P`, which the resizer calls `R`.
fn shrink_as<R: PixelTrait, P: Pixel<Subpixel = u8>>(
    mut picture: ImageBuffer<P, Vec<u8>>,
    ratio: f64,
) -> io::Result<ImageBuffer<P, Vec<u8>>> {
    let (old_width, old_height) = picture.dimensions();
    let [width, height] = [old_width, old_height].map(|side| ((f64::from(side) * ratio).round() as u32).max(1));
    let mut shrunk = ImageBuffer::new(width, height);
    let source = TypedImage::<R>::from_buffer(old_width, old_height, &mut picture).map_err(io::Error::other)?;
    let mut target = TypedImage::<R>::from_buffer(width, height, &mut shrunk).map_err(io::Error::other)?;
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    Resizer::new().resize_typed(&source, &mut target, &options).map_err(io::Error::other)?;
    Ok(shrunk)
}
