"""Feed pooled codes to a linear classifier, in a scikit-learn pipeline.

python examples/classify_digits.py
"""

from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import featcore as fc

digits = load_digits()
train, test, known, truth = train_test_split(digits.images, digits.target, random_state=0)

learner = fc.DictionaryLearning(128, max_epochs=3)
features = fc.PatchFeatures(learner=learner, patch_size=5, grid=2, random_state=0)
classifier = make_pipeline(features, RidgeClassifier(30)).fit(train, known)
on_pixels = RidgeClassifier().fit(train.reshape(-1, 64), known)

print(f"Accuracy on pixels: {on_pixels.score(test.reshape(-1, 64), truth):.3f}")
print(f"Accuracy on features: {classifier.score(test, truth):.3f}")
