//! Installations that lack a file over which the real cuDNN aborts, or that keep one where it would not look.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use gral_cuda_standin::{CUDNN_FILES, CUDNN_FOLDER};
use gral_cudnn::ErrorKind;
use gral_testing::{Child, Outcome, Test};

/// No machine has this CUDA, so the system cannot supply its cuBLASLt.
const FUTURE_CUDA: &str = "99000";
const FUTURE_CUBLAS_LT: &str = "libcublasLt.so.99";

pub fn tests() -> Vec<Test> {
    let broken = CUDNN_FILES[1..].iter().map(|&file| {
        let test = Test::new(format!("parts::a_broken_file_is_named::{file}"), move || is_refused(&[file]));
        changed(test, move |_, folder| spoil(&folder.join(file)))
    });
    let in_wheels = ["cublas", "cu13"].map(|wheel| {
        let test = Test::new(format!("parts::cublas_lt_is_found_in_a_wheel::{wheel}"), is_accepted);
        changed(test, move |child, folder| {
            let other = child.env("STANDIN_CUDNN_CUDA", FUTURE_CUDA).folder().join("nvidia").join(wheel).join("lib");
            fs::create_dir_all(&other)?;
            Ok(symlink(folder.join(CUDNN_FILES[0]), other.join(FUTURE_CUBLAS_LT))?)
        })
    });
    let absent = changed(Test::of(an_absent_cublas_lt_is_named), |child, _| {
        child.env("STANDIN_CUDNN_CUDA", FUTURE_CUDA);
        Ok(())
    });
    let linked = changed(Test::of(parts_are_taken_from_beside_the_target_of_a_link), |child, folder| {
        let (target, link) = (folder.join(CUDNN_FILES[0]), child.folder().join(CUDNN_FILES[0]));
        let stand_in = target.read_link()?;
        fs::remove_file(&target)?;
        fs::copy(stand_in, &target)?;
        symlink(target, &link)?;
        child.env("GRAL_LIBCUDNN", link);
        spoil(&folder.join(CUDNN_FILES[1]))
    });
    broken.chain(in_wheels).chain([absent, linked]).collect()
}

/// Runs `test` on the stand-in after `change`, which is given cuDNN's folder.
fn changed(test: Test, change: impl FnOnce(&mut Child, &Path) -> Outcome + Send + 'static) -> Test {
    test.isolated(|child| {
        gral_cuda_standin::install(child)?;
        let folder = child.folder().join(CUDNN_FOLDER);
        change(child, &folder)
    })
}

fn spoil(link: &Path) -> Outcome {
    fs::remove_file(link)?;
    Ok(fs::write(link, "no library")?)
}

fn is_accepted() -> Outcome {
    assert_eq!(gral_cudnn::version()?, (9, 19, 0));
    Ok(super::handle().map(drop)?)
}

fn is_refused(words: &[&str]) {
    for error in [super::handle().unwrap_err(), gral_cudnn::version().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    }
}

fn an_absent_cublas_lt_is_named() {
    is_refused(&[FUTURE_CUBLAS_LT, "Install cuBLAS 99"]);
}

fn parts_are_taken_from_beside_the_target_of_a_link() {
    is_refused(&[&format!("{CUDNN_FOLDER}/{}", CUDNN_FILES[1])]);
}
