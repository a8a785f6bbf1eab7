"""Tags, rays and the agreement of neighbouring frames."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyproj import Geod

from rumex_repro.data.survey import survey
from rumex_repro.errors import InputError
from rumex_repro.imagery.alignment import align, disagreement, neighbours
from rumex_repro.imagery.camera import Camera, Lens
from rumex_repro.imagery.coordinates import WGS84, reproject
from rumex_repro.imagery.mosaic import open_mosaic
from rumex_repro.imagery.tags import read_pose
from rumex_repro.imagery.xmp import DJI
from rumex_repro.options import MapOptions
from rumex_repro.synthetic.flight import PerfectScorer, write_frame

CARD = PerfectScorer().card
PICTURE = Image.new("RGB", (600, 400))
TAGS = {
    "GpsLatitude": -41.25,
    "GpsLongitude": -71.9,
    "RelativeAltitude": "+4.0",
    "GimbalYawDegree": "+30.0",
    "GimbalPitchDegree": "-90.0",
    "GimbalRollDegree": "+0.0",
}
WIDE = Lens(5472, 3648, 3679, offset=(10, 27), distortion=(-0.269, 0.111, -0.027))


def frame(tmp_path, **changes):
    write_frame(path := tmp_path / "frame.jpg", PICTURE, TAGS | changes)
    return path


def with_xmp(path, body):
    exif = Image.open(path).getexif()
    PICTURE.save(path, exif=exif, xmp=body.encode())
    return path


@given(
    st.floats(-180, 180),
    st.floats(-100, -80),
    st.sampled_from([0, 180, -3]),
    st.tuples(st.floats(0, 5472), st.floats(0, 3648)),
    st.floats(0, 0.2),
)
def test_a_pixel_comes_back_from_sloping_ground(yaw, pitch, roll, pixel, slope):
    camera = Camera(WIDE, 0, 0, 12, yaw, pitch, roll, ground=lambda points: slope * points[..., 0])
    assert np.allclose(camera.to_pixels(camera.to_map(pixel)), pixel, atol=0.5)


def test_the_lens_agrees_with_opencv_and_does_not_fold_back():
    rays = np.array([[1, 0.7, -0.4], [1, -0.2, 0.5]])
    matrix = np.array([[3679, 0, 2746], [0, 3679, 1851], [0, 0, 1]], float)
    distortion = np.array([-0.269, 0.111, 0, 0, -0.027])
    expected, _ = cv2.projectPoints(rays[:, [1, 2, 0]].copy(), np.zeros(3), np.zeros(3), matrix, distortion)
    assert np.allclose(WIDE.pixels(rays), expected[:, 0], atol=0.1)
    assert np.isnan(WIDE.pixels(np.array([1, 1.9, 0]))).all()


def test_yaw_is_measured_from_true_north(tmp_path):
    found = survey(frame(tmp_path), CARD)
    centre, top = reproject(found.images[0].place.to_map([[300, 200], [300, 0]]), found.crs, WGS84)
    assert np.allclose(centre, [-71.9, -41.25], rtol=0, atol=1e-8)
    assert Geod(ellps="WGS84").inv(*centre, *top)[0] == pytest.approx(30, abs=0.01)


@pytest.mark.parametrize("spelling", ["elements", "misspelt", "exif only"])
def test_spellings_of_a_pose_agree(tmp_path, spelling):
    expected = read_pose(path := frame(tmp_path))
    tags = {name: value for name, value in TAGS.items() if spelling != "exif only" or "Gps" not in name}
    body = "".join(f"<d:{name}>{value}</d:{name}>" for name, value in tags.items())
    if spelling == "misspelt":
        write_frame(path, PICTURE, {})
        body = body.replace("GpsLongitude", "GpsLongtitude")
    pose = read_pose(with_xmp(path, f'<a xmlns:d="{DJI}">{body}</a>\0'))
    assert (pose.longitude, pose.latitude) == pytest.approx((-71.9, -41.25), abs=1e-9)
    assert replace(pose, longitude=-71.9, latitude=-41.25) == expected


@pytest.mark.parametrize(("orientation", "corner"), [(3, (600, 400)), (6, (400, 0)), (8, (0, 600))])
def test_a_frame_turned_in_a_viewer_stays_in_place(tmp_path, orientation, corner):
    path = frame(tmp_path, DewarpData="2022-06-08;830,830,9,-5,-0.1,0.01,0,0,0")
    expected = survey(path, CARD).images[0].place.to_map([0, 0])
    with Image.open(path) as image:
        exif, xmp = image.getexif(), image.info["xmp"]
    exif[274] = orientation
    PICTURE.save(path, exif=exif, xmp=xmp)
    assert np.allclose(survey(path, CARD).images[0].place.to_map(corner), expected, rtol=0, atol=1e-6)


def test_calibration_is_used_only_where_it_applies(tmp_path):
    dewarp = "2022-06-08;830,830,9,-5,-0.1,0.01,0,0,0.02"
    assert read_pose(frame(tmp_path, DewarpData=dewarp)).lens == Lens(
        600, 400, 830, (9, -5), (-0.1, 0.01, 0.02)
    )
    dewarped = frame(tmp_path, DewarpData=dewarp, DewarpFlag=1, CalibratedFocalLength=840)
    assert read_pose(dewarped).lens == Lens(600, 400, 840)
    assert read_pose(frame(tmp_path, CalibratedFocalLength=3666)).lens.focal == pytest.approx(833.3, abs=0.1)


def test_rtk_is_judged_by_its_deviations(tmp_path):
    fixed = survey(frame(tmp_path, RtkFlag=50, RtkStdLon=0.01, RtkStdLat=0.012), CARD)
    claimed = survey(frame(tmp_path, RtkFlag=50, RtkStdLon=0, RtkStdLat=0), CARD)
    assert fixed.position_error_m < 0.3 and claimed.position_error_m > 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"GpsLatitude": 0, "GpsLongitude": 0}, "no position"),
        ({"GimbalYawDegree": "nan"}, "no gimbal angles"),
        ({"GimbalYawDegree": 0, "GimbalPitchDegree": 0}, "all zero"),
        ({"ImageSource": "InfraredCamera"}, "thermal"),
        ({"RelativeAltitude": ""}, "--height"),
        ({"RelativeAltitude": -3}, "--height"),
    ],
)
def test_unusable_tags_are_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        survey(frame(tmp_path, **changes), CARD)


@pytest.mark.parametrize(
    "xmp", [f'<a xmlns:d="{DJI}"', f'<!DOCTYPE a [<!ENTITY e "x">]><a xmlns:d="{DJI}"/>']
)
def test_damaged_xmp_is_refused(tmp_path, xmp):
    with pytest.raises(InputError, match=r"frame\.jpg has damaged tags"):
        read_pose(with_xmp(frame(tmp_path), xmp))


def three_strips():
    lens, rng = Lens(600, 400, 1000), np.random.default_rng(0)
    truth = [Camera(lens, 4 * east, 1.5 * north, 10) for east in range(3) for north in range(5)]
    ties = {}
    for i, j in neighbours(truth):
        ground = (truth[i].nadir + truth[j].nadir) / 2 + rng.uniform(-0.8, 0.8, (20, 2))
        ties[i, j] = np.stack([truth[i].to_pixels(ground), truth[j].to_pixels(ground)], axis=1)
    return truth, ties, rng


@pytest.mark.parametrize("wrong", [[], [7], range(5, 10), range(15)], ids=["none", "one", "a strip", "all"])
def test_wrong_yaws_are_found_when_positions_err_by_more_than_the_frames_spacing(wrong):
    truth, ties, rng = three_strips()
    tagged = [
        Camera(camera.lens, *camera.nadir + rng.normal(0, 1.5, 2), 10, yaw=180 * (index in wrong))
        for index, camera in enumerate(truth)
    ]
    result = align(tagged, ties, np.full(len(truth), 1.5))
    assert np.flatnonzero(result.turned).tolist() == list(wrong)
    assert max(result.residuals.values()) < 0.03


def test_a_false_match_does_not_drag_the_flight():
    truth, ties, rng = three_strips()
    ties[6, 7][:, 1] += 150
    tagged = [replace(camera, east=camera.east + rng.normal(0, 0.1)) for camera in truth]
    result = align(tagged, ties, np.full(len(truth), 0.1))
    assert not result.turned.any() and result.residuals.pop((6, 7)) > 1
    assert max(result.residuals.values()) < 0.03


def test_a_false_match_that_is_upside_down_turns_no_frame():
    truth, ties, _ = three_strips()
    ties = {(i, j): points[:14] if j - i > 1 else points for (i, j), points in ties.items()}
    ties[7, 12] = np.concatenate([ties[7, 12]] * 2)
    ties[7, 12][:, 1] = 2 * ties[7, 12][:, 1].mean(axis=0) - ties[7, 12][:, 1]
    result = align(truth, ties, np.full(len(truth), 0.1))
    assert not result.turned.any()
    assert np.allclose([camera.height for camera in result.cameras], 10, atol=0.1)


def sift_points(first, second):
    """Shared points by another detector than the product's, so that the check is not of its own fit."""
    pictures = [cv2.imread(str(path), cv2.IMREAD_REDUCED_GRAYSCALE_4) for path in (first, second)]
    (here, left), (there, right) = (cv2.SIFT.create(1500).detectAndCompute(each, None) for each in pictures)
    clear = [
        best
        for best, other in cv2.BFMatcher().knnMatch(left, right, 2)
        if best.distance < 0.7 * other.distance
    ]
    return 4 * np.array([(here[match.queryIdx].pt, there[match.trainIdx].pt) for match in clear])


def test_the_real_flights_wrong_yaw_is_found_and_corrected(real_data):
    found = survey(real_data / "geo" / "dji_flight", CARD, MapOptions(tile=224))
    assert found.turned == ["DJI_0026.JPG", "DJI_0027.JPG", "DJI_0028.JPG"]
    assert not found.skipped and all(image.checked for image in found.images)
    images = {int(image.name[4:8]): image for image in found.images}
    for first, second in pairwise(images):
        if second == first + 1:
            a, b = images[first], images[second]
            gap = disagreement(a.place, b.place, sift_points(a.path, b.path))
            assert gap < 2


def write_mosaic(path, bands, **profile):
    corner = rasterio.Affine(0.005, 0, 500_000, 0, -0.005, 5_000_000)
    with rasterio.open(
        path, "w", "GTiff", 8, 8, len(bands), "EPSG:32632", corner, bands.dtype, **profile
    ) as out:
        out.write(bands)
        if profile.get("photometric") == "palette":
            out.write_colormap(1, {7: (10, 20, 30, 255)})
    return path


@pytest.mark.filterwarnings("ignore::rasterio.errors.NodataShadowWarning")
def test_what_a_mosaic_has_seen(tmp_path):
    bands = np.full((4, 8, 8), 255, np.uint8)
    bands[1, 1:], bands[3, 7] = 100, 0  # row 0 is nodata, row 7 is transparent, the rest saturated in red
    path = write_mosaic(tmp_path / "rgba.tif", bands, nodata=255, photometric="rgb", alpha="yes")
    with open_mosaic(path) as mosaic:
        assert mosaic.read(0, 0, 8, 8)[1][:, 0].tolist() == [False, *[True] * 6, False]


@pytest.mark.parametrize(("kind", "colour"), [("palette", [10, 20, 30]), ("minisblack", [7, 7, 7])])
def test_palette_and_grey_mosaics_are_rgb(tmp_path, kind, colour):
    with open_mosaic(
        write_mosaic(tmp_path / "a.tif", np.full((1, 8, 8), 7, np.uint8), photometric=kind)
    ) as mosaic:
        assert mosaic.read(0, 0, 8, 8)[0][0, 0].tolist() == colour


def test_a_16_bit_mosaic_asks_for_its_scale(tmp_path):
    with pytest.raises(InputError, match="which value is white"):
        survey(write_mosaic(tmp_path / "deep.tif", np.ones((3, 8, 8), np.uint16)), CARD)
