"""Trains two small networks on half of scikit-learn's digits, and saves the other half as a benchmark."""

from pathlib import Path

import numpy as np
from scipy.ndimage import rotate
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent


def train(name, images, labels):
    network = MLPClassifier((64,), learning_rate_init=0.01, tol=1e-2, n_iter_no_change=5, random_state=0)
    network.fit(images.reshape(len(images), -1) / 16, labels)
    (first, second), (first_bias, second_bias) = network.coefs_, network.intercepts_
    np.savez(HERE / f"{name}.npz", first=first, first_bias=first_bias, second=second, second_bias=second_bias)
    return network


def augment(images, labels):
    """Adds noisy and tilted copies."""
    noisy = images + np.random.default_rng(0).normal(0, 3, images.shape)
    tilted = [rotate(images, angle, (1, 2), reshape=False, order=1) for angle in (-15, 15)]
    return np.concatenate([images, noisy.clip(0, 16), *tilted]), np.tile(labels, 4)


def attack(network, images, labels):
    """The fast gradient sign method: each pixel moves one grey level of 16, the way that raises the loss."""
    flat = images.reshape(len(images), -1) / 16
    (first, second), first_bias = network.coefs_, network.intercepts_[0]
    error = network.predict_proba(flat) - np.eye(10)[labels]
    gradient = (error @ second.T * (flat @ first + first_bias > 0)) @ first.T
    return (images + np.sign(gradient).reshape(images.shape)).clip(0, 16)


digits = load_digits()
images, test_images, labels, test_labels = train_test_split(
    digits.images, digits.target, test_size=0.5, random_state=0
)
plain = train("plain", images, labels)
train("augmented", *augment(images, labels))
np.savez(HERE / "digits.npz", x=test_images, y=test_labels)
np.save(HERE / "adversarial.npy", attack(plain, test_images, test_labels))
