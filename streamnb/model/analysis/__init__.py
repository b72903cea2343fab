"""What a trained model can say of itself, and of one prediction."""
