"""A model matches a data frame's columns by name, and warns of norms that it did not train on."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

import featcore as fc

TABLE = pd.DataFrame(np.random.default_rng(0).laplace(size=(200, 4)) * [4, 3, 2, 1], columns=list("abcd"))
SHUFFLED = TABLE[list("cadb")]


def dictionary():
    return fc.DictionaryLearning(4, coder=fc.OMP(2), max_epochs=1, random_state=0)


def steps():
    whitening = fc.Whitening().fit(TABLE)
    return [whitening, dictionary().fit(whitening.transform(TABLE))]


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fc.PCA(2).fit(TABLE),
        lambda: fc.Whitening().fit(TABLE),
        lambda: dictionary().partial_fit(TABLE),
        steps,
        lambda: make_pipeline(fc.Whitening(), fc.PCA(3), fc.ICA()).set_output(transform="pandas").fit(TABLE),
    ],
)
def test_a_loaded_model_goes_by_the_names(fit, tmp_path):
    fc.save(fit(), tmp_path / "m.safetensors")
    model = fc.load(tmp_path / "m.safetensors")
    assert model.columns == tuple("abcd")
    codes = model.encode(TABLE.to_numpy())
    for same in (TABLE, SHUFFLED, pa.table(SHUFFLED), pd.DataFrame(TABLE.to_numpy())):
        assert_array_equal(model.encode(same).toarray(), codes.toarray())
    assert_array_equal(model.preprocess(SHUFFLED), model.preprocess(TABLE.to_numpy()))
    assert_array_equal(model.decode(codes, like=SHUFFLED), model.decode(codes))


@pytest.mark.parametrize(
    ("other", "fault"),
    [
        (TABLE.rename(columns={"b": "B"}), "lacks 'b' and also has 'B'"),
        (TABLE[list("abc")], "lacks 'd'"),
        (TABLE.assign(label="text"), "also has 'label'"),
        (TABLE[list("abcda")], "repeats 'a'"),
    ],
)
def test_other_names_are_refused(other, fault):
    model = fc.PCA(2).fit(TABLE).to_model()
    for call in (model.encode, model.preprocess, lambda like: model.decode(np.zeros((200, 2)), like=like)):
        with pytest.raises(fc.InputError, match=f"the model's columns: it {fault}(;|$)"):
            call(other)


def test_a_mask_follows_its_columns():
    model, observed = dictionary().fit(TABLE).to_model(), TABLE.abs() < 4
    expected = model.encode(TABLE.to_numpy(), mask=observed.to_numpy()).toarray()
    for mask in (observed, observed[list("dcba")], observed[SHUFFLED.columns].to_numpy()):
        assert_array_equal(model.encode(SHUFFLED, mask=mask).toarray(), expected)


def test_a_model_without_names_goes_by_position(tmp_path):
    plain = fc.PCA(2).fit(TABLE).fit(TABLE.to_numpy()).to_model()
    assert plain.columns is None and "rows" not in plain.settings
    assert_array_equal(plain.encode(SHUFFLED).toarray(), plain.encode(SHUFFLED.to_numpy()).toarray())
    fc.save([fc.Whitening().fit(TABLE.to_numpy()), fc.PCA(2).fit(TABLE)], tmp_path / "m.safetensors")
    assert fc.load(tmp_path / "m.safetensors").columns is None


def test_rows_outside_the_norms_are_coded_with_a_warning_and_padding_without():
    model = fc.Model(np.eye(2), fc.OMP(1), settings={"rows": {"norms": [1.0, 10.0]}})
    assert model.norm_range == (1, 10) and fc.Model(np.eye(2), fc.OMP(1)).norm_range is None
    assert model.encode([[0, 0], [1, 0], [6, 8]]).nnz == 2 and model.encode(np.empty((0, 2))).nnz == 0
    with pytest.warns(fc.FeatcoreWarning, match="2 of 4 rows have a norm outside 1 to 10"):
        assert model.encode([[0, 0], [0.5, 0], [3, 4], [0, 11]]).nnz == 3


def test_numbers_are_names_if_the_model_has_such_names():
    model, table = fc.PCA(2).fit(TABLE.set_axis(["400", "410", "420", "430"], axis=1)).to_model(), TABLE.copy()
    wanted = model.encode(table.to_numpy()).toarray()
    table.columns = [400, 410, 420, 430]
    for same in (table[table.columns[::-1]], pd.DataFrame(table.to_numpy())):
        assert_array_equal(model.encode(same).toarray(), wanted)
    with pytest.raises(fc.InputError, match="lacks '400'"):
        model.encode(table.rename(columns={400: 900}))
