import shutil

import numpy as np
import pytest
from data.trees import benchmark, class_folders, picture, put, spec
from support import last_logits, run_here, small_suite

import dabench
from dabench import Images, InputError, read_class_folders
from dabench.data.index import build_index

PETS = ("cat", "dog")


def folders(path, **entry):
    return benchmark("folders", path=str(path), **entry)


@pytest.fixture
def pets(tmp_path):
    for domain in ("studio", "field"):
        class_folders(tmp_path / domain, PETS, domain, per_class=2)
    return tmp_path


def test_clutter_changes_nothing(pets):
    clean = spec(folders(pets))
    for name in ("cat/._0.jpg", "cat/.DS_Store", "cat/Thumbs.db", "cat/0.jpg:Zone.Identifier", "cat/notes.txt"):
        put(pets / "studio" / name, "clutter")
    for name in ("__MACOSX/cat/0.jpg", ".ipynb_checkpoints/0.jpg", "cat/@eaDir/0.jpg/thumb.jpg", "cat/0.jpg.bak"):
        put(pets / "studio" / name, picture(name))
    for name in ("__MACOSX", "$RECYCLE.BIN", "lost+found"):
        put(pets / name / "cat/0.jpg", picture(name))
    assert folders(pets).tasks == ["field->studio", "studio->field"]
    assert spec(folders(pets)) == clean


def test_images_are_found_under_any_name_depth_or_link(tmp_path):
    names = ["a.JPEG", "b.jfif", "no_suffix", "deeper/still/c.png", "d.jpg_large", "it's [1] é.png"]
    for name in names:
        put(tmp_path / "domain/cat" / name, picture(name))
    (tmp_path / "domain/dog").symlink_to(class_folders(tmp_path / "elsewhere", ["hound"]) / "hound")
    (tmp_path / "domain/cat/loop").symlink_to(tmp_path / "domain")
    assert read_class_folders(tmp_path / "domain").labels == ["cat"] * len(names) + ["dog"]


def test_every_dead_link_is_named(pets):
    (pets / "field/cat/gone.jpg").symlink_to("nowhere")
    (pets / "field/owl").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"(?s)gone\.jpg.*owl"):
        spec(folders(pets))


def test_an_images_folder_is_no_class(pets):
    clean = spec(folders(pets))
    (pets / "field").rename(pets / "images")
    (pets / "field").mkdir()
    (pets / "images").rename(pets / "field/images")
    assert spec(folders(pets)) == clean


def test_train_and_test_folders_are_splits_and_no_classes(pets):
    class_folders(pets / "street/train", PETS, "train", per_class=3)
    class_folders(pets / "street/val", PETS, "val")
    found = spec(folders(pets), "studio->street")
    assert (found.classes, found.target_size, found.test_size, found.separate_test) == (PETS, 6, 2, True)


def test_accents_match_however_they_are_stored(tmp_path):
    class_folders(tmp_path / "linux", ["caf\u00e9", "tea"], "linux")
    class_folders(tmp_path / "mac", ["cafe\u0301", "tea"], "mac")
    assert spec(folders(tmp_path)).classes == ("caf\u00e9", "tea")


def test_a_mismatch_lists_the_names_unless_the_split_explains_it(pets):
    (pets / "field/dog").rename(pets / "field/owl")
    with pytest.raises(InputError, match=r"Only in the source: dog\. Only in the target: owl\."):
        spec(folders(pets), "studio->field")
    split = {"known": ["cat"], "source_only": ["dog"], "target_unknown": ["owl"]}
    assert spec(folders(pets, split=split), "studio->field").kind == "universal"


def test_classes_match_by_name_when_the_target_lacks_the_first(pets):
    shutil.rmtree(pets / "field/cat")
    task, _ = folders(pets, split={"known": ["dog"], "source_only": ["cat"]}).load_task("studio->field")
    assert [task.spec.classes[label] for label in task.test_labels] == ["dog", "dog"]


def test_sources_are_pooled_and_must_agree(pets):
    class_folders(pets / "catalogue", PETS, "catalogue")
    assert spec(folders(pets), "studio+catalogue->field").source_size == 6
    shutil.rmtree(pets / "catalogue/dog")
    with pytest.raises(InputError, match="not in 'catalogue': dog"):
        spec(folders(pets), "studio+catalogue->field")


def test_an_empty_target_and_a_misspelt_domain_are_named(pets):
    (pets / "street").mkdir()
    with pytest.raises(InputError, match=r"no images in .*street"):
        spec(folders(pets, tasks=["studio->street"]))
    with pytest.raises(InputError, match="Did you mean 'field'"):
        folders(pets, tasks=["studio->fieldd"])


def test_a_loose_image_is_unlabelled_in_a_target_and_named_in_a_source(pets):
    put(pets / "field/loose.jpg", picture("loose"))
    assert sorted(folders(pets).load_task("studio->field")[0].test_labels) == [-1, 0, 0, 1, 1]
    with pytest.raises(InputError, match=r"(?s)no class.*loose\.jpg"):
        spec(folders(pets), "field->studio")


def test_an_unlabelled_domain_is_only_a_target(pets):
    unlabelled = folders(pets, unlabelled=["field"])
    assert unlabelled.tasks == ["studio->field"]
    assert set(unlabelled.load_task("studio->field")[0].test_labels) == {-1}
    with pytest.raises(InputError, match="'field' has no labels"):
        spec(unlabelled, "field->studio")


def test_a_target_with_no_labels_is_unscored_and_predicts_the_same(photos, tmp_path):
    flat = shutil.copytree(photos, tmp_path / "flat")
    for number, file in enumerate(sorted((flat / "field").glob("*/*"), reverse=True)):
        file.rename(flat / "field" / f"{number}.png")
    labelled, unlabelled = (
        run_here(small_suite(path, ["dann"]), tmp_path / path.name / "_runs") for path in (photos, flat)
    )
    assert [result.status for result in unlabelled.results.values()] == ["done"]
    assert dabench.load_results(flat / "_runs")["value"].isna().all()
    expected = last_logits(tmp_path / photos.name / "_runs", labelled.trials[0])
    assert np.array_equal(last_logits(flat / "_runs", unlabelled.trials[0]), expected)


@pytest.mark.parametrize("items", [np.zeros((1, 4, 4)), np.zeros((1, 3, 4, 4), np.uint8), [np.zeros((4, 4), np.uint8)]])
def test_a_plugins_array_of_the_wrong_kind_is_refused(items):
    with pytest.raises(InputError, match="array"):
        build_index(Images(items, ["cat"]))
