"""Online learners, each as a function from events to the chances it gave before each label."""

import re
from itertools import product

import numpy as np
import vowpalwabbit
from river import forest, linear_model, preprocessing, tree
from scipy.special import expit, softmax

WORDS = re.compile(r"[\u3400-\u9fff]|\w+")
_UNSAFE = re.compile(r"[\s:|]")


def fields_of(event):
    return {field: value for field, value in event.items() if field not in ("id", "label")}


def vowpal_line(event):
    if "text" in event:
        return "|t " + " ".join(WORDS.findall(event["text"].lower()))
    return "|f " + " ".join(
        f"{field}={_UNSAFE.sub('_', value)}" if isinstance(value, str) else f"{field}:{value}"
        for field, value in fields_of(event).items()
        if value is not None
    )


def vowpal_workspace(classes, options):
    several = f"--oaa {len(classes)} --probabilities" * (len(classes) > 2)
    return vowpalwabbit.Workspace(f"--quiet -b 24 --loss_function logistic {several} {options}")


def vowpal_label(classes, label):
    return classes.index(label) + 1 if len(classes) > 2 else 2 * classes.index(label) - 1


def vowpal(options):
    def run(events, classes):
        model, answers = vowpal_workspace(classes, options), []
        for event in events:
            answers.append(model.predict(line := vowpal_line(event)))
            model.learn(f"{vowpal_label(classes, event['label'])} {line}")
        model.finish()
        answers = np.array(answers)
        if len(classes) > 2:
            return softmax(np.log(answers + 1e-30), axis=1)
        return np.stack([expit(-answers), expit(answers)], axis=1)

    return run


def river(make, *, one_hot):
    def run(events, classes):
        nominal = [field for field, value in fields_of(events[0]).items() if isinstance(value, str)]
        model, answers = make(nominal), []
        for event in events:
            x = {field: value for field, value in fields_of(event).items() if value is not None}
            if one_hot:
                x = dict((f"{f}={v}", 1) if f in nominal else (f, v) for f, v in x.items())
            chances = model.predict_proba_one(x)
            answers.append(
                [chances.get(name, 0) if chances else 1 / len(classes) for name in classes]
            )
            model.learn_one(x, event["label"])
        return np.array(answers)

    return run


def peers_for(event):
    richer = "--ngram 2" if "text" in event else "-q ff"
    settings = (" ".join(pair).strip() for pair in product(("", "-l 2", "--coin"), ("", richer)))
    peers = {f"Vowpal Wabbit {options}".strip(): vowpal(options) for options in settings}
    if "text" not in event:
        peers["River, softmax regression"] = river(_softmax, one_hot=True)
        peers["River, adaptive tree"] = river(_tree, one_hot=False)
        peers["River, adaptive forest"] = river(_forest, one_hot=False)
    return peers


def _softmax(_):
    return preprocessing.StandardScaler() | linear_model.SoftmaxRegression()


def _tree(nominal):
    return tree.HoeffdingAdaptiveTreeClassifier(nominal_attributes=nominal, seed=0)


def _forest(nominal):
    return forest.ARFClassifier(nominal_attributes=nominal, seed=0)
