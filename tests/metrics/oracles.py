"""Every metric from raw rows, by scikit-learn where it has one and otherwise by its definition."""

import numpy as np
import pytrec_eval
from sklearn import metrics as sk


def oracle(task, rows):
    """By name. The rows are all labelled and have every column."""
    w = np.ones(len(rows)) if rows.weight is None else rows.weight
    found = {
        "error_rate": np.average(rows.failed, weights=w),
        "domain_coverage": np.average(rows.in_domain, weights=w),
        "latency_p95": float(np.quantile(rows.latency, 0.95, weights=w, method="inverted_cdf")),
    }
    if task.kind == "ranking":
        shown = [np.frombuffer(keys, "u8").tolist() for keys in rows.predicted["keys"]]
        grades = [
            dict(zip(np.frombuffer(its[0], "u8"), np.frombuffer(its[1]), strict=True)) for its in rows.outcome
        ]
        return found | of_rankings(shown, grades, task.k, w)
    if task.numeric:
        return found | of_numbers(rows.outcome, rows.predicted, w, np.ptp(task.output_range))
    if not task.per_class:
        found["positive_rate"] = np.average(rows.predicted == task.positive, weights=w)
        return found | of_two_classes(rows.outcome, rows.predicted, rows.scores, w)
    each = by_class(task, rows)
    pooled = (*indicators(task, rows), rows.scores)
    for name, value in of_two_classes(*(its.ravel() for its in pooled), w.repeat(task.columns)).items():
        found |= {f"{name}_macro": np.mean([one[name] for one in each]), f"{name}_micro": value}
    found["accuracy"] = sk.accuracy_score(rows.outcome, rows.predicted, sample_weight=w)
    if not task.exclusive:
        return found | {"hamming_loss": sk.hamming_loss(rows.outcome, rows.predicted, sample_weight=w)}
    top_is_true = rows.scores.argmax(1) == rows.outcome
    return (found | of_matrix(rows.outcome, rows.predicted, w)) | {
        "log_loss": sk.log_loss(rows.outcome, rows.scores, sample_weight=w),
        "brier": sk.brier_score_loss(rows.outcome, rows.scores, sample_weight=w),
        "hinge_loss": sk.hinge_loss(rows.outcome, np.log(rows.scores), sample_weight=w),
        "calibration_error": calibration_error(top_is_true, rows.scores.max(1), w),
    }


def of_rankings(shown, grades, k, w=None):
    """By trec_eval, which has no repeated items: a repeat is made another item, that nobody wanted."""
    run = {
        str(row): {
            f"again {at}" if item in its[:at] else str(item): float(-at) for at, item in enumerate(its[:k])
        }
        or {"nothing": 0.0}
        for row, its in enumerate(shown)
    }
    qrels = {
        str(row): {str(item): int(grade) for item, grade in its.items()} | {"unwanted": 0}
        for row, its in enumerate(grades)
    }
    names = {
        "ndcg": f"ndcg_cut_{k}",
        "mrr": "recip_rank",
        "hit_rate": f"success_{k}",
        "precision": f"P_{k}",
        "recall": f"recall_{k}",
    }
    found = pytrec_eval.RelevanceEvaluator(qrels, set(names.values())).evaluate(run)
    return {
        ours: np.average([found[row][theirs] for row in run], weights=w) for ours, theirs in names.items()
    }


def indicators(task, rows):
    ones = np.eye(len(task.classes), dtype=int)
    return [ones[its] if task.exclusive else its.astype(int) for its in (rows.outcome, rows.predicted)]


def by_class(task, rows):
    w = np.ones(len(rows)) if rows.weight is None else rows.weight
    return [
        of_two_classes(*(its[:, k] for its in (*indicators(task, rows), rows.scores)), w)
        for k in range(task.columns)
    ]


def of_numbers(outcome, predicted, w, width):
    pair, covariance = (outcome, predicted), np.cov(outcome, predicted, aweights=w, ddof=0)
    return {
        "rmse": sk.root_mean_squared_error(*pair, sample_weight=w),
        "mae": sk.mean_absolute_error(*pair, sample_weight=w),
        "mape": sk.mean_absolute_percentage_error(*pair, sample_weight=w),
        "wape": w @ abs(predicted - outcome) / (w @ abs(outcome)),
        "bias": np.average(predicted - outcome, weights=w),
        "max_error": sk.max_error(outcome[w > 0], predicted[w > 0]),
        "relative_max_error": sk.max_error(outcome[w > 0], predicted[w > 0]) / width,
        "pearson": covariance[0, 1] / np.sqrt(covariance.diagonal().prod()),
        "r2": sk.r2_score(*pair, sample_weight=w),
    }


def of_matrix(outcome, predicted, w):
    matrix, entropy = sk.confusion_matrix(outcome, predicted, sample_weight=w), 0
    for j in range(len(matrix)):
        touching = matrix[j].sum() + matrix[:, j].sum()
        shares = np.delete([matrix[j], matrix[:, j]], j, axis=1) / touching
        entropy -= touching / (2 * w.sum()) * (shares * np.log(shares)).sum() / np.log(2 * len(matrix) - 2)
    return {
        "accuracy": sk.accuracy_score(outcome, predicted, sample_weight=w),
        "balanced_accuracy": sk.balanced_accuracy_score(outcome, predicted, sample_weight=w),
        "mcc": sk.matthews_corrcoef(outcome, predicted, sample_weight=w),
        "cohen_kappa": sk.cohen_kappa_score(outcome, predicted, sample_weight=w),
        "confusion_entropy": entropy,
    }


def of_two_classes(outcome, predicted, scores, w):
    (npv, precision), (specificity, recall), (_, f1), _ = sk.precision_recall_fscore_support(
        outcome, predicted, sample_weight=w
    )
    plus, minus = sk.class_likelihood_ratios(outcome, predicted, sample_weight=w)
    return of_matrix(outcome, predicted, w) | {
        "prevalence": np.average(outcome, weights=w),
        "recall": recall,
        "specificity": specificity,
        "precision": precision,
        "negative_predictive_value": npv,
        "false_negative_rate": 1 - recall,
        "false_positive_rate": 1 - specificity,
        "false_discovery_rate": 1 - precision,
        "false_omission_rate": 1 - npv,
        "positive_likelihood_ratio": plus,
        "negative_likelihood_ratio": minus,
        "diagnostic_odds_ratio": plus / minus,
        "f1": f1,
        "lift": precision / np.average(outcome, weights=w),
        "roc_auc": sk.roc_auc_score(outcome, scores, sample_weight=w),
        "average_precision": sk.average_precision_score(outcome, scores, sample_weight=w),
        "hinge_loss": sk.hinge_loss(outcome, np.log(scores / (1 - scores)), sample_weight=w),
        "log_loss": sk.log_loss(outcome, scores, sample_weight=w),
        "brier": sk.brier_score_loss(outcome, scores, sample_weight=w),
        "calibration_error": calibration_error(outcome, scores, w),
    }


def calibration_error(outcome, scores, w):
    return abs(np.histogram(scores, 10, (0, 1), weights=w * (scores - outcome))[0]).sum() / w.sum()
