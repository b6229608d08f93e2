"""Distance matrices: completion, trees and their scores."""
