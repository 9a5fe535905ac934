"""Small networks to train, as factories."""

import torch
from torch import nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, Bottleneck


def small():
    layers = nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 4, 1)
    return nn.Sequential(*layers), torch.zeros(2, 8, 9, 9)


def shortcut(channels, filters):
    return nn.Sequential(nn.Conv2d(channels, filters, 1, 2, bias=False), nn.BatchNorm2d(filters))


def resnet():
    stem = nn.Conv2d(3, 16, 7, 2, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
    blocks = BasicBlock(16, 16), Bottleneck(16, 10, 2, shortcut(16, 40))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(40, 10)
    return nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), *blocks, *head), torch.zeros(3, 3, 33, 38)


class Medley(nn.Module):
    """Every other kind of layer, and weights that serve twice."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 20, 3, padding="same"),
            nn.Hardtanh(0, torch.inf, inplace=True),
            nn.MaxPool2d(3, 2, ceil_mode=True),
        )
        self.depthwise = nn.Sequential(
            nn.Conv2d(20, 20, 5, 2, 2, groups=20, bias=False), nn.BatchNorm2d(20), nn.Hardswish()
        )
        self.excite = nn.Sequential(nn.Conv2d(20, 20, 1), nn.SiLU(), nn.Hardsigmoid())
        self.side = nn.Sequential(
            nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.Conv2d(20, 7, 1), nn.LeakyReLU(0.1)
        )
        self.twice = nn.Sequential(
            nn.Conv2d(27, 27, 3, padding=2, dilation=2), nn.Hardtanh(-0.1, 0.2)
        )
        self.head = nn.Sequential(
            nn.Flatten(), nn.Dropout(), nn.Linear(27 * 5 * 6, 30), nn.Sigmoid(), nn.Linear(30, 5)
        )

    def forward(self, x):
        x = self.stem(x)
        y = self.depthwise(x)
        y = torch.cat([y * self.excite(y.mean((2, 3), keepdim=True)), self.side(x)], dim=1)
        y = y + functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 3, 4))
        return self.head(y + self.twice(self.twice(y)))


def medley():
    return Medley(), torch.zeros(5, 3, 20, 23)


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm = nn.Embedding(11, 8), nn.LSTM(8, 8, 2, batch_first=True, dropout=0.5)

    def forward(self, ids):
        return self.lstm(self.table(ids))[0]


def words():
    return Words(), torch.zeros(4, 6, dtype=torch.int64)


def grouped():
    return nn.Conv2d(4, 6, 3, groups=2), torch.zeros(2, 4, 5, 5)


class Overwriting(nn.Module):
    """It changes a tensor through a view."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 1)

    def forward(self, x):
        y = self.conv(x)
        y[:, :, ::2].relu_()
        return y


def overwriting():
    return Overwriting(), torch.zeros(2, 3, 4, 4)


def one_score():
    return nn.Linear(4, 1), torch.zeros(2, 4)
